package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// In these tests a kubelet that bypasses the proxy begins a pod again, and is stopped once it has made the sandbox.

// sandboxConfigOf returns what makes another sandbox like the one that the pod has.
func sandboxConfigOf(n *node.Node, pod string) *runtimeapi.PodSandboxConfig {
	old, config := n.Direct().Sandboxes(pod)[0], node.SandboxConfig(pod)
	config.Metadata, config.Labels, config.Annotations = old.GetMetadata(), old.GetLabels(), old.GetAnnotations()
	return config
}

func TestFinishedPodIsNotLeftPendingByABypassThatMadeOnlyASandbox(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster(shortGrace)
		pod := node.NewPod("job", never, "true")
		pod.Spec.InitContainers = []corev1.Container{node.NewContainer("setup", "true")}
		n.AddStatic(pod)
		n.AwaitPhase(succeeded, "job")
		awaitSandboxesStopped(n, "job")
		letProxyAct(n)

		n.Kill(node.Kubelet)
		config := sandboxConfigOf(n, "job")
		n.Direct().Prune()
		n.Direct().RunSandbox(config)
		n.Resume(node.Kubelet)
		awaitSandboxesStopped(n, "job")
		kubeletCanary(n)
		n.AwaitPhase(succeeded, "job")
		expect(t, "runs", n.Runs("job"), map[bool]int{false: 2, true: 1}[n.Protected])
	})
}

func TestInitContainerOfAPodWithNoSpecRunsInASandboxThatABypassMade(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.Up()
		pod := node.NewPod("server", always, node.Forever)
		pod.Spec.InitContainers = []corev1.Container{node.NewContainer("setup", "true")}
		n.AddStatic(pod)
		n.AwaitPhase(running, "server")

		n.Kill(node.Kubelet)
		config := sandboxConfigOf(n, "server")
		config.Metadata.Attempt++
		n.Direct().StopSandboxes("server")
		n.Direct().Prune()
		n.Direct().RunSandbox(config)
		n.Resume(node.Kubelet)
		n.AwaitRuns(2, "server")
		expect(t, "runs of the init container", n.Runs("setup"), 2)
	})
}

func TestPodsThatARebootCutRunInSandboxesThatABypassMade(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster()
		early, late := node.NewPod("early", never, "true"), node.NewPod("late", never, node.Gate("reboot"))
		early.Spec.InitContainers = []corev1.Container{node.NewContainer("early-setup", node.Gate("reboot"))}
		late.Spec.InitContainers = []corev1.Container{node.NewContainer("late-setup", "true")}
		n.AddStatic(early, late)
		n.AwaitRuns(1, "early-setup", "late")
		if n.Protected {
			for _, name := range []string{"early", "late"} {
				awaitLedger(n, name, "its spec", func(p *adminpb.InspectPodResponse) bool { return p.GetRestartPolicy() != "" })
			}
			n.Stop(node.Proxy) // which writes that
		}
		configs := []*runtimeapi.PodSandboxConfig{sandboxConfigOf(n, "early"), sandboxConfigOf(n, "late")}

		n.RebootWiped()
		n.StartRuntime()
		n.Direct().RunSandbox(configs[0])
		last := n.Direct().RunSandbox(configs[1])
		n.Open("reboot")
		if n.StartProxy(); n.Protected { // shown the lost run first, it would rightly have the pod as failed
			awaitLedger(n, "late", "its new sandbox", func(p *adminpb.InspectPodResponse) bool {
				return slices.ContainsFunc(p.GetSandboxes(), func(r *adminpb.Record) bool { return r.GetId() == last })
			})
		}
		n.StartKubelet()
		n.AwaitPhase(succeeded, "early", "late")
		expect(t, "runs", []int{n.Runs("early-setup"), n.Runs("early"), n.Runs("late-setup"), n.Runs("late")}, []int{2, 1, 2, 2})
	})
}
