package integration

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// kindsHeld tells which kinds of thing a pod holds.
type kindsHeld struct {
	Sandbox, Address, Mounts, Files, Cgroups, Records bool
}

var everything = kindsHeld{true, true, true, true, true, true}

func heldBy(n *node.Node, name, uid string) kindsHeld {
	h := n.HoldingsOf(name, uid)
	return kindsHeld{readySandbox(n, name) != nil, h.Addresses != nil, h.Mounts != nil, h.Files != nil, h.Cgroups != nil, len(h.Records) > 0}
}

func TestPodsAreReclaimedWhileTheKubeletIsDown(t *testing.T) {
	t.Parallel()
	t.Run("stock", func(t *testing.T) {
		n := node.Start(t, node.Config{})
		n.UpInCluster()
		createSettings(n)
		n.Create(podWithVolumes("finished", never, node.Gate("end")))
		n.AwaitPhase(running, "finished")
		n.Kill(node.Kubelet)
		n.Open("end")
		awaitExit(n, "finished")
		expect(t, "held", heldBy(n, "finished", uidOf(n, "finished")), everything)
	})

	n := node.Start(t, protected)
	n.UpInCluster("--reclaim-grace", "1s")
	createSettings(n)
	const data = "/var/lib/data"
	files := []string{"whole/file", "whole/dir/file", "linked/file", "nested/file"}
	for _, file := range files {
		n.WriteFile(data+"/"+file, "precious")
	}
	reaches := podWithScratch("reaches", never, "ln -s "+data+"/linked /disk/link; ln -s "+data+"/linked/file /memory/link; "+node.Gate("reaches"))
	mount(reaches, "/whole", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: data + "/whole"}})
	mountPart(reaches, "/dir", "whole", "dir")
	mountPart(reaches, "/file", "whole", "file")
	n.Create(reaches,
		podWithScratch("nests", never, node.Gate("nests")),
		podWithVolumes("finished", never, node.Gate("finished")+"; echo last words; exit 3"),
		podWithVolumes("deleted", always, node.Gate("deleted")),
		podWithVolumes("evicted", always, node.Gate("evicted")))
	uids := map[string]string{}
	for _, pod := range []string{"reaches", "nests", "finished", "deleted", "evicted"} {
		n.AwaitPhase(running, pod)
		awaitScratch(n, pod)
		uids[pod] = uidOf(n, pod)
		expect(t, "held at first by "+pod, heldBy(n, pod, uids[pod]), everything)
	}
	expect(t, "kubectl exec", n.Run("kubectl", "exec", "finished", "--", "cat", "/secret/key"), "value")
	n.Kill(node.Kubelet)
	heldByDeleted := n.HoldingsOf("deleted", uids["deleted"])
	addresses := n.Holdings().Addresses
	n.ForceDelete("deleted")
	awaitLedger(n, "deleted", "is gone", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetGone() })

	t.Run("a finished pod keeps only its records", func(t *testing.T) {
		n := n.With(t)
		n.Open("finished")
		awaitReclaimed(n, "finished")
		expect(t, "held", heldBy(n, "finished", uids["finished"]), kindsHeld{Records: true})
	})

	t.Run("a force-deleted pod is left alone until it exits", func(t *testing.T) {
		n := n.With(t)
		expect(t, "held while it runs", n.HoldingsOf("deleted", uids["deleted"]), heldByDeleted)
		held, err := n.Try(n.LedgerCommand("wait", "deleted", "--timeout", "0")...)
		expect(t, "wait fails", err != nil, true)
		expectIn(t, "the output of wait", held, "still running: deleted")
		n.Open("deleted")
		awaitReclaimed(n, "deleted")
		expect(t, "held", heldBy(n, "deleted", uids["deleted"]), kindsHeld{})
	})

	t.Run("an evicted pod loses its records too", func(t *testing.T) {
		n := n.With(t)
		setPhase(n, "evicted", failed, "Evicted")
		n.Open("evicted")
		awaitReclaimed(n, "evicted")
		expect(t, "held", heldBy(n, "evicted", uids["evicted"]), kindsHeld{})
		expect(t, "addresses that the three gave back", len(addresses)-len(n.Holdings().Addresses), 3)
	})

	t.Run("data that a pod reached is all there", func(t *testing.T) {
		n := n.With(t)
		nested := emptyDir(uids["nests"], "disk/nested")
		n.Run("mkdir", nested)
		n.Run("mount", "--bind", data+"/nested", nested)
		n.Open("reaches")
		n.Open("nests")
		awaitReclaimed(n, "reaches")
		awaitHeld(n, "nests", "nested")
		n.Run("umount", nested)
		awaitReclaimed(n, "nests")
		for _, pod := range []string{"reaches", "nests"} {
			expect(t, "held by "+pod, heldBy(n, pod, uids[pod]), kindsHeld{Records: true})
		}
		for _, file := range files {
			expect(t, file, n.ReadFile(data+"/"+file), "precious")
		}
	})

	t.Run("the kubelet returns and reports the true result", func(t *testing.T) {
		n := n.With(t)
		n.Resume(node.Kubelet)
		n.AwaitPhase(failed, "finished")
		expect(t, "fate", fateOf(n, "finished", "finished"), fate{failed, 3, 1})
		expect(t, "kubectl logs", n.Run("kubectl", "logs", "finished"), "last words")
		n.Run("kubectl", "delete", "pods", "--all", "--timeout", "60s")
		n.Run(n.LedgerCommand("wait", "--all", "--timeout", "60s")...)
		expectNoRefusal(t, n)
	})
}

// keeps is what an active pod must not lose, though its containers come and go.
type keeps struct {
	Mounts, Cgroups []string
	Files           map[string]string
}

func keptBy(n *node.Node, uids map[string]string) map[string]keeps {
	all := map[string]keeps{}
	for pod, uid := range uids {
		k := keeps{Mounts: n.Mounts(uid), Cgroups: podCgroups(n, uid), Files: map[string]string{}}
		for _, file := range n.VolumeFiles(uid) {
			k.Files[file] = n.ReadFile(file)
		}
		all[pod] = k
	}
	return all
}

// reclaimerCanary has a new pod reclaimed, which shows that the reclaimer has been through.
func reclaimerCanary(n *node.Node) {
	// It has no container to start, as a kubelet stops a sandbox that it does not know at any moment.
	pod := startBareSandbox(n, nextCanary(), "")
	pod.remove(n)
	awaitReclaimed(n, pod.name)
}

func TestActivePodsLoseNothingWithNoGrace(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.UpInCluster("--reclaim-grace", "0s")
	createSettings(n)
	waiting := podWithScratch("waiting", never, "true")
	mount(waiting, "/missing", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "missing"}})
	terminating := podWithVolumes("terminating", never, "trap 'touch /runs/terminated' TERM; while :; do sleep 1; done")
	terminating.Spec.TerminationGracePeriodSeconds = new(int64(600))
	n.Create(waiting, terminating,
		podWithVolumes("between", always, node.Forever),
		podWithVolumes("crashing", onFailure, node.Gate("crash")+"; exit 1"))
	n.AddStatic(podWithScratch("static", always, node.Forever))
	n.AwaitPhase(running, "terminating", "between", "crashing", mirrorOf("static"))
	awaitScratch(n, "terminating", "between", "crashing", "static")

	uids := map[string]string{}
	for _, pod := range []string{"waiting", "terminating", "between", "crashing", "static"} {
		uids[pod] = uidOf(n, pod)
	}
	n.Await("the other volumes of the waiting pod", func() bool { return n.Mounts(uids["waiting"]) != nil })
	n.WriteFile(emptyDir(uids["waiting"], "memory/file"), "scratch")
	before := keptBy(n, uids)
	for pod, k := range before {
		if len(k.Mounts) == 0 || len(k.Cgroups) == 0 || len(k.Files) == 0 {
			t.Fatalf("%s has too little to lose: %+v", pod, k)
		}
	}
	expectNoLoss := func(when string) {
		t.Helper()
		reclaimerCanary(n)
		expect(t, "what the pods keep "+when, keptBy(n, uids), before)
		for pod := range uids {
			if known := n.LedgerPod(pod); known != nil && !known.GetPod().GetActive() {
				t.Errorf("%s is not active %s: %v", pod, when, known)
			}
		}
	}

	// The sweep takes this cgroup, which is of no pod, and must tell the waiting pod's from it.
	const stray = "00000000-aaaa-4bbb-8ccc-dddddddddddd"
	for _, dir := range before["waiting"].Cgroups {
		n.Run("mkdir", strings.Replace(dir, uids["waiting"], stray, 1))
	}
	n.Open("crash")
	n.Delete("terminating")
	n.ForceDelete(mirrorOf("static"))
	n.AwaitRuns(2, "crashing")
	awaitExit(n, "crashing")
	n.Await("the grace period to begin", func() bool { return n.Exists("/var/lib/runs/terminated") })
	expectNoLoss("in backoff, in a grace period and with no mirror")

	// With the kubelet down, nothing would put back what the proxy took.
	n.Kill(node.Kubelet)
	n.Run("kubectl", "delete", "pod", mirrorOf("static"), "--force", "--ignore-not-found")
	n.Direct().StopSandboxes("between", "static")
	n.Direct().Prune("between")
	n.Await("the sweep", func() bool { return n.Cgroups(stray) == nil })
	expectNoLoss("between two sandboxes")

	n.Kill(node.APIServer)
	expectNoLoss("while the API server is down")
	n.Restart(node.Proxy)
	expectNoLoss("when the proxy starts with no API server")

	n.Resume(node.APIServer)
	n.Kill(node.Runtime)
	n.Restart(node.Proxy)
	awaitSynced(n, "api-server")
	n.Await("the proxy to miss the runtime", func() bool { return proxyStatus(n).GetRuntimeError() != "" })
	expect(t, "what the pods keep while the runtime is down", keptBy(n, uids), before)
	n.Resume(node.Runtime)
	n.Await("the proxy to find the runtime", func() bool { return proxyStatus(n).GetRuntimeError() == "" })
	expectNoLoss("after the runtime's return")
	expect(t, "the terminating pod runs", isRunning(n, "terminating"), true)

	n.Run("kubectl", "create", "secret", "generic", "missing")
	n.Resume(node.Kubelet)
	n.AwaitRuns(1, "waiting")
	n.AwaitRuns(2, "between", "static")
	expectNoRefusal(t, n)
}

// Where the kubelet's root is not to be found, no directory has vanished.
func TestWrongKubeletRootMakesNoPodGone(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.Up("--reclaim-grace", "0s")
	n.AddStatic(podWithScratch("done", never, "true"), podWithScratch("server", always, node.Forever))
	n.AwaitPhase(succeeded, "done")
	awaitScratch(n, "server")
	uids := map[string]string{"server": uidOf(n, "server")}
	before := keptBy(n, uids)

	n.Run("mkdir", "-p", "/var/lib/empty/pods")
	for i, root := range []string{"/var/lib/missing", "/var/lib/empty"} {
		n.Kill(node.Proxy)
		n.StartProxy("--reclaim-grace", "0s", "--kubelet-root", root)
		n.Await("a warning about "+root, func() bool {
			return len(proxyLog(n, func(l logLine) bool { return l.Level == "warn" && strings.Contains(l.Msg, "--kubelet-root") })) == i+1
		})
		reclaimerCanary(n)
		for _, pod := range n.LedgerPods("done", "server") {
			expect(t, pod.GetName()+" is gone under "+root, pod.GetGone(), false)
		}
		expect(t, "containers in the runtime", len(n.Direct().Containers("done", "server")), 2)
		expect(t, "what the server keeps", keptBy(n, uids), before)
	}
}
