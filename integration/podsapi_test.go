//go:build slow

package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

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

// With its Pods API off, as on 1.36, a standalone kubelet gives the proxy no spec.
func TestPodsAPIIsNotNeededToRestartAllContainers(t *testing.T) {
	onBoth(t, node.Config{Kubelet: "1.37"}, func(t *testing.T, n *node.Node) {
		n.StartRuntime()
		n.StartProxy()
		n.StartKubelet("--feature-gates", "PodsAPI=false")
		pod := node.NewPod("worker", never, inFirstRun("worker", node.Gate("fail")+"; exit 42"))
		pod.Spec.InitContainers = []corev1.Container{node.NewContainer("setup", "true")}
		pod.Spec.Containers = append(pod.Spec.Containers, node.NewContainer("helper", node.Forever))
		worker := &pod.Spec.Containers[0]
		worker.RestartPolicy = new(corev1.ContainerRestartPolicyNever)
		worker.RestartPolicyRules = []corev1.ContainerRestartRule{{
			Action:    corev1.ContainerRestartRuleActionRestartAllContainers,
			ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{42}},
		}}
		n.AddStatic(pod)
		n.AwaitRuns(1, "worker", "helper")
		n.AwaitPhase(running, "worker")
		first := n.Direct().Containers("worker")
		n.Direct().Prune("worker")

		n.Open("fail")
		n.Await("the kubelet to remove the containers", func() bool {
			return !slices.ContainsFunc(n.Direct().Containers("worker"), func(c *runtimeapi.Container) bool {
				return slices.ContainsFunc(first, func(old *runtimeapi.Container) bool { return old.GetId() == c.GetId() })
			})
		})
		if n.Protected {
			kubeletCanary(n)
			expect(t, "the policy that the proxy knows", n.LedgerPod("worker").GetRestartPolicy(), "")
			expect(t, "tombstones", n.LedgerPod("worker").GetPod().GetTombstones(), 0)
		}
		n.AwaitRuns(2, "setup", "worker", "helper")
		expectNoRefusal(t, n)
	})
}

// A pod worker reports its statuses with the pod as it had it, though the kubelet has dropped that meanwhile.
func TestPodsAPIBringsNoDeletedPodBack(t *testing.T) {
	n := node.Start(t, node.Config{Protected: true, Kubelet: "1.37"})
	n.UpInCluster()
	awaitSynced(n, "pods-api")
	pod := node.NewPod("overdue", never, "trap '"+node.Note("overdue", "stopping")+"; "+node.Gate("stop")+"; exit 143' TERM; "+node.Note("overdue", "ready")+"; sleep 1000 & wait")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	n.Create(pod)
	n.AwaitNote("ready", pod.Name)
	n.Run("kubectl", "patch", "pod", pod.Name, "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
	n.AwaitNote("stopping", pod.Name)
	n.ForceDelete(pod.Name)
	n.Await("the pod to be gone", func() bool { return n.LedgerPod(pod.Name).GetPod().GetGone() })

	n.Open("stop")
	dir := podDir(n.LedgerPod(pod.Name).GetPod().GetUid())
	n.Await("the kubelet to have done with the pod", func() bool { return !n.Exists(dir) })
	expect(t, "the exit code", n.LedgerPod(pod.Name).GetPod().GetExitCode(), 143)
}
