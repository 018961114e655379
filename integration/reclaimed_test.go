package integration

import (
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// The node has the systemd cgroup driver, and a kubelet that does its own cleaning up.
func TestPodThatTheKubeletHasCleanedUpIsReclaimed(t *testing.T) {
	t.Parallel()
	n := node.Start(t, layouts["systemd"])
	n.UpInCluster("--reclaim-grace", "1h", "--metrics-address", proxyMetrics)
	n.StartCSI(csiDriver)
	createSettings(n)
	finished := podWithVolumes("finished", never, node.Gate("finished"))
	mount(finished, "/data", n.ClaimCSI(csiDriver, "data"))
	uids := runPods(n, finished,
		node.NewPod("attended", never, node.Gate("attended")), node.NewPod("unattended", never, node.Gate("unattended")))

	t.Run("long before the grace is over, and with nothing given back", func(t *testing.T) {
		n := n.With(t)
		n.Open("finished")
		awaitReclaimed(n, "finished")
		expect(t, "held", heldBy(n, "finished", uids["finished"]), kindsHeld{Records: true})
		expect(t, "what the log says was given back", gaveBack(n, "finished"), nil)
		expect(t, "pods counted as already gone", reclaimedPods(n, "already_gone"), 1)
		expect(t, "pods counted as given back", reclaimedPods(n, "given_back"), 0)
		for _, step := range []string{"sandboxes", "addresses", "containers", "remnants", "volumes", "directory", "cgroup"} {
			expect(t, "given back in the step "+step, givenBack(n, step), 0)
		}
	})

	t.Run("after a reload of systemd", func(t *testing.T) {
		n := n.With(t)
		n.Kill(node.Proxy)
		n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--reclaim-grace", "3s")
		n.Run("systemctl", "daemon-reload")
		n.Open("attended")
		awaitReclaimed(n, "attended")
		n.Kill(node.Kubelet)
		n.Open("unattended")
		awaitReclaimed(n, "unattended")
		for _, pod := range []string{"attended", "unattended"} {
			expect(t, "cgroups of "+pod, n.Cgroups(uids[pod]), nil)
			expectNoSlice(t, n, uids[pod])
		}
	})
}

// The pod's dead sandbox is listed until the kubelet's next collection.
func TestPodThatWasDeletedJustBeforeTheProxyCameIsReclaimed(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.StartAPIServer()
	n.StartRuntime()
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--container-runtime-endpoint", "unix://"+n.RuntimeSocket())
	n.Create(node.NewPod("job", never, "true"))
	n.AwaitPhase(succeeded, "job")
	uid := uidOf(n, "job")
	n.Delete("job")
	n.Await("the pod's directory to go", func() bool { return !n.Exists(podDir(uid)) })
	n.Kill(node.Kubelet)
	expect(t, "its sandboxes", len(n.Direct().Sandboxes("job")), 1)

	n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name, shortGrace)
	awaitLedger(n, "job", "is there", func(p *adminpb.InspectPodResponse) bool { return p != nil })
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig)
	n.Run(n.LedgerCommand("wait", "--drained", "--timeout", "60s")...)
	expect(t, "it is deleted", n.LedgerPod("job").GetPod().GetGone(), true)
}
