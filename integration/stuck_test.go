package integration

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func TestWhatIsStuckHoldsUpNothingElseAndIsReported(t *testing.T) {
	t.Parallel()
	const absent, failing, frozen, hung node.CSIDriver = "absent.csi.test", "failing.csi.test", "frozen.csi.test", "hung.csi.test"
	n := node.Start(t, protected)
	n.UpInCluster("--reclaim-grace", "0s")
	n.StartCSI(absent, failing, frozen, hung, csiDriver)

	// The volumes are named after their drivers, so the one that works comes last.
	troubled := podWithScratch("troubled", never, node.Gate("troubled"))
	for _, driver := range []node.CSIDriver{absent, failing, frozen, hung, csiDriver} {
		mount(troubled, "/"+strings.TrimSuffix(string(driver), ".csi.test"), driver.Inline())
	}
	escorted := podWithScratch("escorted", never, node.Gate("escorted"))
	sidecar := node.NewContainer("escort", node.Gate("escort"))
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	escorted.Spec.InitContainers = []corev1.Container{sidecar}
	uids := runPods(n, troubled, escorted,
		podWithData("busy", never, n.ClaimLocal("busy"), node.Gate("busy")),
		podWithData("neighbour", never, csiDriver.Inline(), node.Gate("neighbour")))
	awaitScratch(n, "troubled", "escorted")
	n.Kill(node.Kubelet)

	t.Run("a sidecar that outlives its job", func(t *testing.T) {
		n := n.With(t)
		pod := map[string]string{"escorted": uids["escorted"]}
		before := keptBy(n, pod)
		n.Open("escorted")
		awaitStuck(n, "escorted", "sidecar escort")
		expect(t, "held", n.LedgerPod("escorted").GetPod().GetHeld(), []string{"everything: sidecar escort still runs, and only the kubelet stops it"})
		expectIn(t, "doctor's warnings", reclaimWarnings(n), "escorted", "sidecar escort")
		expect(t, "what the pod keeps", keptBy(n, pod), before)
		expect(t, "the sidecar runs", isRunning(n, "escorted"), true)
		n.Open("escort")
		awaitReclaimed(n, "escorted")
	})

	t.Run("a local volume that a process of the node is in", func(t *testing.T) {
		n := n.With(t)
		mounts := n.Mounts(uids["busy"])
		n.StartDaemon("backup", func() bool { return n.Exists("/run/backup") }, "sh", "-ec", `cd "$0"; touch /run/backup; exec sleep 1000`, mounts[0])
		n.Open("busy")
		awaitStuck(n, "busy", "volume busy")
		expect(t, "the mounts", n.Mounts(uids["busy"]), mounts)
		n.Kill("backup")
		awaitReclaimed(n, "busy")
		expect(t, "the data", n.ReadFile(node.LocalData("busy")+"/busy"), "precious\n")
	})

	t.Run("plugins that are absent, fail or hang", func(t *testing.T) {
		n := n.With(t)
		n.Kill(string(absent))
		n.SetCSIFault(failing, node.CSIFails)
		thaw := n.Freeze(string(frozen))
		n.SetCSIFault(hung, node.CSIHangs)
		uid, volumes := uids["troubled"], []string{"absent", "failing", "frozen", "hung"}
		var stay []string
		for _, volume := range volumes {
			stay = append(stay, csiVolume(uid, volume+"/mount"))
		}
		n.Open("troubled")
		n.Await("only the volumes of those plugins to be mounted", func() bool { return slices.Equal(n.Mounts(uid), stay) })
		n.Open("neighbour")
		awaitReclaimed(n, "neighbour")
		for _, volume := range volumes {
			awaitHeld(n, "troubled", "csi volume "+volume+": ")
		}
		awaitStuck(n, "troubled", node.CSIFailure)
		expectIn(t, "doctor's warnings", reclaimWarnings(n), "troubled")
		expect(t, "held", heldBy(n, "troubled", uid), kindsHeld{Mounts: true, Files: true, Cgroups: true, Records: true})
		expect(t, "the scratch file is there", n.Exists(emptyDir(uid, "disk/file")), false)

		n.Resume(string(absent))
		n.SetCSIFault(failing, node.CSIWorks)
		thaw()
		n.SetCSIFault(hung, node.CSIWorks)
		awaitReclaimed(n, "troubled")
		expect(t, "the mounts", n.Mounts(uid), nil)
		expect(t, "the cgroups", n.Cgroups(uid), nil)
	})
	expect(t, "doctor's warnings at the end", reclaimWarnings(n), "")
}

func TestSecretIsUnmountedThoughTheSandboxCannotBeStopped(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster(shortGrace)
		createSettings(n)
		uid := runPods(n, podWithVolumes("web", always, node.Forever))["web"]
		secret := uid + "/volumes/kubernetes.io~secret/"
		expect(t, "mounts of the secret at first", len(n.Mounts(secret)), 1)
		uninstallNetwork(n)
		n.Delete("web")
		awaitExit(n, "web")
		n.Run("kubectl", "delete", "pod", "web", "--force", "--ignore-not-found")

		if !n.Protected {
			n.Await("the kubelet to try again", func() bool { return len(linesWith(n.Log(node.Kubelet), `Error syncing pod.*KillPodSandbox`)) >= 2 })
			expect(t, "mounts of the secret", len(n.Mounts(secret)), 1)
			return
		}
		n.Await("the volumes to go", func() bool { return n.Mounts(uid) == nil && n.VolumeFiles(uid) == nil })
		awaitStuck(n, "web", "sandbox")
		expectIn(t, "doctor's warnings", reclaimWarnings(n), "web")
		expect(t, "addresses while the plugin is away", len(n.Addresses()), 1)
		n.InstallNetwork()
		awaitReclaimed(n, "web")
		expect(t, "held", heldBy(n, "web", uid), kindsHeld{})
		expect(t, "addresses", n.Addresses(), nil)
	})
}

// uninstallNetwork takes away the network's plugin and configuration, and waits until the runtime has noticed.
func uninstallNetwork(n *node.Node) {
	n.Must(os.Remove(n.Path(node.CNIPlugins, "bridge")))
	n.Must(os.Remove(n.Path(node.CNIConfig)))
	n.Await("the runtime to miss its network", func() bool {
		reply, err := n.Direct().Status(context.Background(), &runtimeapi.StatusRequest{})
		n.Must(err)
		return slices.ContainsFunc(reply.GetStatus().GetConditions(), func(c *runtimeapi.RuntimeCondition) bool {
			return c.GetType() == runtimeapi.NetworkReady && !c.GetStatus()
		})
	})
}
