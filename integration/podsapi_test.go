//go:build slow

package integration

import (
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// There is no API server and no flag: the proxy finds the kubelet's socket.
func TestPodsAPIGivesSpecsOnAStandaloneKubelet(t *testing.T) {
	config := node.Config{Protected: true, Kubelet: "1.37"}
	if _, err := programs.Kubelet(config.Kubelet).Dir(); err != nil {
		t.Fatal(err)
	}
	n := node.Start(t, config)
	n.Up()
	n.AddStatic(node.NewPod("good", onFailure, "true"), node.NewPod("bad", never, "exit 3"), node.NewPod("server", always, node.Forever))
	n.AwaitPhase(succeeded, "good")
	n.AwaitPhase(failed, "bad")
	n.AwaitPhase(running, "server")
	awaitSynced(n, "pods-api")
	for pod, want := range map[string]string{"good": "Succeeded by spec", "bad": "Failed by spec", "server": "Running by runtime"} {
		n.Await(pod+" to be "+want, func() bool { return listed(n, pod+"-"+node.Name) == want })
	}
	expect(t, "the server's policy", n.LedgerPod("server").GetRestartPolicy(), "Always")

	t.Log("after a reboot that wipes the runtime, only the server runs again")
	n.RebootWiped()
	n.Up()
	n.AwaitRuns(2, "server")
	awaitVerdict(n, "good", "bad")
	awaitSynced(n, "pods-api")
	expect(t, "fates", fatesOf(n, "good", "bad"), fates{"good": {succeeded, 0, 1}, "bad": {failed, 3, 1}})
	expectNoRefusal(t, n)
}
