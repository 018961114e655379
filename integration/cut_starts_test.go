package integration

import (
	"context"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// undone is the fate of a job whose start containerd has undone, as its caller had left.
var undone = fate{failed, 128, 0}

// heldStarts is keyed by pod.
type heldStarts map[string]node.Hold

// holdStarts holds each pod, or its first container, at a step.
func holdStarts(t *testing.T, n *node.Node, steps map[string]node.Step) heldStarts {
	held := heldStarts{}
	for name, step := range steps {
		held[name] = n.Hold(step, name)
	}
	t.Cleanup(held.release)
	return held
}

func (h heldStarts) await() {
	for _, hold := range h {
		hold.Await()
	}
}

func (h heldStarts) release() {
	for _, hold := range h {
		hold.Release()
	}
}

// postStartPod has a hook that only counts its runs.
func postStartPod(name string, policy corev1.RestartPolicy, script string) *corev1.Pod {
	pod := node.NewPod(name, policy, script)
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{
		Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "echo run >>/runs/" + hookOf(name)}},
	}}
	return pod
}

// blocksNewKubelet reports whether a kubelet cannot come up while a step is held. Its
// cAdvisor asks the runtime directly about each container, and may get no answer for one in runc start.
func blocksNewKubelet(step node.Step) bool { return step == node.RuncStart && heldStartsBlockStats() }

// syncAgain has the kubelet take another turn with pods, whatever their backoff.
func syncAgain(n *node.Node, pods ...string) {
	for _, pod := range pods {
		_, err := n.Pods().Patch(context.Background(), pod, types.MergePatchType, []byte(`{"metadata": {"labels": {"edited": "yes"}}}`), metav1.PatchOptions{})
		n.Must(err)
	}
}

func TestJobRunsThoughTheKubeletLeavesItsStart(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, withUnits, func(t *testing.T, n *node.Node) {
		upAsService(n)
		play(t, n, "it is killed", kubeletIsKilledInStarts)
		play(t, n, "it gives up", startOutlastsTheTimeout)
	})
}

// One start ends while the kubelet is down, and the others after the next kubelet has had its turn.
func kubeletIsKilledInStarts(t *testing.T, n *node.Node) {
	steps := map[string]node.Step{"early": node.RuncCreate, "network": node.Network, "create": node.RuncCreate, "start": node.RuncStart}
	jobs := slices.Collect(maps.Keys(steps))
	steps["hooked"], steps["hooked-job"] = node.RuncCreate, node.RuncCreate
	held := holdStarts(t, n, steps)
	for _, job := range jobs {
		n.Create(node.NewPod(job, never, "true"))
	}
	// Carried through, these would go without their hooks.
	n.Create(postStartPod("hooked", always, node.Forever), postStartPod("hooked-job", never, node.Forever))
	held.await()

	n.Kill(node.Kubelet)
	held["early"].Release()
	awaitExit(n, "early")
	// containerd can take seconds to undo a start, and a kubelet that came sooner would make a second copy.
	awaitExit(n, "hooked-job")
	if !n.Protected {
		awaitExit(n, "create")
	}
	if blocksNewKubelet(node.RuncStart) {
		held["start"].Release()
	}
	n.Resume(node.Kubelet)
	kubeletCanary(n)
	held.release()
	for _, job := range append(jobs, "hooked-job") {
		awaitEnd(n, job)
	}
	n.AwaitRuns(1, hookOf("hooked"))
	kubeletCanary(n)

	expect(t, "the runs of a container and of its postStart hook", []int{n.Runs("hooked"), n.Runs(hookOf("hooked"))}, []int{1, 1})
	expect(t, "the fate of a job with a postStart hook", fateOf(n, "hooked-job", "hooked-job"), undone)
	got, once := fatesOf(n, jobs...), fate{succeeded, 0, 1}
	if !n.Protected {
		t.Logf("a stock node: %+v", got)
		expect(t, "the fate of a job on a stock node", got["create"], undone)
		return
	}
	expect(t, "fates", got, fates{"early": once, "network": once, "create": once, "start": once})
	for _, job := range jobs {
		expectLogLink(t, n, job)
	}
}

func startOutlastsTheTimeout(t *testing.T, n *node.Node) {
	n.Kill(node.Kubelet)
	logged := len(n.Log(node.Kubelet))
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--runtime-request-timeout", "5s")
	held := holdStarts(t, n, map[string]node.Step{"slow": node.RuncStart})
	n.Create(node.NewPod("slow", never, node.Gate("slow")))
	held.await()
	n.Await("the kubelet to give up", func() bool {
		return len(linesWith(n.Log(node.Kubelet)[logged:], `Error syncing pod.*RunContainerError.*default/slow`)) > 0
	})

	if !n.Protected {
		// The runtime gives up a moment after the kubelet, so a start that is released now may still succeed.
		awaitEnd(n, "slow")
		got := fateOf(n, "slow", "slow")
		t.Logf("a stock node: %+v", got)
		expect(t, "the phase and exit code on a stock node", fate{got.Phase, got.ExitCode, 0}, undone)
		return
	}
	syncAgain(n, "slow")
	n.Await("the kubelet to ask for a second copy", func() bool {
		reply, err := n.Admin().ListCalls(t.Context(), &adminpb.ListCallsRequest{})
		n.Must(err)
		return slices.ContainsFunc(reply.GetCalls(), func(c *adminpb.Call) bool {
			return c.GetMethod() == "CreateContainer" && c.GetName() == "slow"
		})
	})
	held.release()
	n.AwaitRuns(1, "slow")
	n.Open("slow")
	awaitEnd(n, "slow")
	expect(t, "the fate", fateOf(n, "slow", "slow"), fate{succeeded, 0, 1})
	expect(t, "the job's containers", len(n.Direct().Containers("slow")), 1)
	expectLogLink(t, n, "slow")
}

// A liveness kill within a container's back-off passes for its own exit, on a stock node too. This keeps that short.
const shortBackOff = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
`

// The proxy has no spec here, so each call must end with the kubelet that made it.
func TestKubeletThatRestartsInStartsDoesItsHalfOfEach(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, withUnits, func(t *testing.T, n *node.Node) {
		n.StartRuntime()
		n.EnableHolds()
		n.InstallService("")
		n.Service().Start()
		n.WriteFile("/run/kubelet.d/back-off.conf", shortBackOff)
		n.StartKubelet("--config-dir", "/run/kubelet.d")

		// It ends with code 0 when it is killed for hanging.
		probed := node.NewPod("probed", onFailure, "rm -f /runs/hang.open; "+node.Forever)
		probed.Spec.Containers[0].LivenessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10}
		probed.Spec.Containers[0].LivenessProbe.Exec = &corev1.ExecAction{Command: []string{"test", "!", "-e", "/runs/hang.open"}}
		held := holdStarts(t, n, map[string]node.Step{"probed": node.RuncCreate, "hooked": node.RuncCreate, "logged": node.RuncCreate})
		held["stuck"] = n.Hold(node.Network, "stuck-"+node.Name)
		n.AddStatic(probed, postStartPod("hooked", always, node.Forever), node.NewPod("logged", always, node.Forever), node.NewPod("stuck", always, node.Forever))
		held.await()

		n.Kill(node.Kubelet)
		held["stuck"].Rearm()
		held["probed"].Release()
		n.Await("the job's start to end", func() bool {
			return n.Direct().Containers("probed")[0].GetState() != runtimeapi.ContainerState_CONTAINER_CREATED
		})
		n.Resume(node.Kubelet)
		held["stuck"].Await()
		held.release()
		for name := range held {
			n.Await(name+" to be ready", func() bool {
				return n.Runs(name) > 0 && slices.ContainsFunc(n.Pod(name).Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Ready })
			})
		}
		expectLogLink(t, n, "logged")
		expect(t, "the runs of the postStart hook", n.Runs(hookOf("hooked")), 1)

		t.Log("the job hangs")
		n.Open("hang")
		n.Await("the kubelet's verdict on the job", func() bool { return n.Runs("probed") > 1 || n.Phase("probed") == succeeded })
		once := fate{running, 0, 1}
		expect(t, "fates", fatesOf(n, "probed", "hooked", "logged", "stuck"), fates{"probed": {running, 0, 2}, "hooked": once, "logged": once, "stuck": once})
	})
}
