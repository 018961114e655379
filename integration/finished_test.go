package integration

import (
	"context"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Static pods lose their records, and then the kubelet restarts. A prune goes
// straight to the runtime for most, and through the proxy for "collected".
// One container of "step" has finished while its sibling still runs.
func TestFinishedStaticPodsSurviveAPrune(t *testing.T) {
	t.Parallel()
	want := fates{
		"good":      {succeeded, 0, 1},
		"bad":       {failed, 3, 1},
		"retry":     {succeeded, 0, 1},
		"collected": {succeeded, 0, 1},
		"step":      {running, 0, 1},
	}
	contrast(t, want, nil, func(t *testing.T, n *node.Node) fates {
		n.Up()
		step := node.NewPod("step", never, "true")
		step.Spec.Containers = append(step.Spec.Containers, node.NewContainer("sibling", node.Forever))
		n.AddStatic(step, node.NewPod("good", never, "true"), node.NewPod("bad", never, "exit 3"),
			node.NewPod("retry", onFailure, "true"), node.NewPod("collected", never, "true"))
		n.AwaitPhase(succeeded, "good", "retry", "collected")
		n.AwaitPhase(failed, "bad")
		n.Await("step's first container to end", func() bool { return ending(n.Pod("step"), "step") != nil })
		awaitSandboxesStopped(n, "good", "bad", "retry", "collected")

		n.CRI(n.Socket()).Prune("collected")
		expect(t, "containers listed after their removal", len(n.CRI(n.Socket()).Containers("collected")), 0)
		n.Direct().Prune()
		n.Restart(node.Kubelet)

		pods := []string{"good", "bad", "retry", "collected", "step"}
		awaitVerdict(n, pods...)
		if !n.Protected {
			n.AwaitRuns(2, pods...)
		}
		expectNoRefusal(t, n)
		return fatesOf(n, pods...)
	})
}

// The runtime comes back from a reboot with no records, as CRI-O does.
func TestFinishedPodsSurviveARebootThatWipesTheRuntime(t *testing.T) {
	t.Parallel()
	want := fates{"done": {succeeded, 0, 1}, "cut": {failed, 255, 1}, "server": {running, 0, 2}}
	contrast(t, want, []string{"server"}, func(t *testing.T, n *node.Node) fates {
		n.Up()
		n.AddStatic(node.NewPod("done", never, "true"), node.NewPod("cut", never, node.Forever), node.NewPod("server", always, node.Forever))
		n.AwaitPhase(succeeded, "done")
		n.AwaitPhase(running, "cut", "server")

		n.RebootWiped()
		n.Up()

		n.AwaitRuns(2, "server")
		n.AwaitPhase(running, "server")
		awaitVerdict(n, "done", "cut")
		if !n.Protected {
			n.AwaitRuns(2, "done", "cut")
		}
		expectNoRefusal(t, n)
		return fatesOf(n, "done", "cut", "server")
	})
}

// "unreported" succeeds while the API server is down, and "unseen" while the
// kubelet is. Both lose their records before the API server hears of it. The
// proxy has no pod source.
func TestSuccessSurvivesAnOutage(t *testing.T) {
	t.Parallel()
	want := fates{"unreported": {succeeded, 0, 1}, "unseen": {succeeded, 0, 1}}
	contrast(t, want, nil, func(_ *testing.T, n *node.Node) fates {
		n.StartAPIServer()
		n.StartRuntime()
		n.StartProxy()
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig)
		n.Create(node.NewPod("unreported", never, node.Gate("unreported")), node.NewPod("unseen", onFailure, node.Gate("unseen")))
		n.AwaitPhase(running, "unreported", "unseen")

		n.Kill(node.APIServer)
		n.Open("unreported")
		awaitSandboxesStopped(n, "unreported")
		n.Direct().Prune()

		n.Kill(node.Kubelet)
		n.Open("unseen")
		awaitExit(n, "unseen")
		if n.Protected {
			awaitLedger(n, "unseen", "has stopped", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetPhase() != "Running" })
		}
		n.Direct().Prune()
		n.Resume(node.APIServer)
		n.Resume(node.Kubelet)

		awaitVerdict(n, "unreported", "unseen")
		if !n.Protected {
			return fatesOf(n, "unreported", "unseen")
		}
		n.AwaitPhase(succeeded, "unreported", "unseen")
		defer n.Run("kubectl", "delete", "pod", "unreported", "unseen", "--timeout", "30s")
		return fatesOf(n, "unreported", "unseen")
	})
}

// The kubelet's own collector takes a Job's finished container, while its
// sibling runs in one Job and fails and retries in the other.
func TestJobRunsEachContainerOnceThoughTheKubeletCollectsIt(t *testing.T) {
	t.Parallel()
	want := fates{"beside-running": {succeeded, 0, 1}, "beside-retrying": {succeeded, 0, 1}}
	contrast(t, want, nil, func(t *testing.T, n *node.Node) fates {
		n.UpInCluster()
		n.StartControllerManager()
		pods := map[string]string{
			"beside-running": startJob(n, "beside-running", never, node.NewContainer("slow", node.Gate("end"))),
			"beside-retrying": startJob(n, "beside-retrying", onFailure,
				node.NewContainer("flaky", `[ "$(wc -l </runs/flaky)" -ge 3 ] || exit 1; `+node.Gate("end"))),
		}
		n.AwaitRuns(2, "flaky")
		var finished []string
		for name, pod := range pods {
			n.Await(name+" to end", func() bool { return ending(n.Pod(pod), name) != nil })
			for _, container := range n.Direct().Containers(pod) {
				if container.GetMetadata().GetName() == name {
					finished = append(finished, container.GetId())
				}
			}
		}

		// The collector makes its first round as the kubelet starts.
		n.Kill(node.Kubelet)
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--maximum-dead-containers-per-container", "0")
		n.Await("the collector", func() bool {
			return !slices.ContainsFunc(n.Direct().Containers(), func(c *runtimeapi.Container) bool { return slices.Contains(finished, c.GetId()) })
		})
		kubeletCanary(n)
		// Any change to a pod has the kubelet sync it now, and not within the minute.
		n.Run("kubectl", "annotate", "pods", "--all", "sync=now")
		if n.Protected {
			kubeletCanary(n)
		} else {
			n.AwaitRuns(2, "beside-running", "beside-retrying")
		}

		got := fates{}
		n.Open("end")
		if n.Protected {
			n.Run("kubectl", "wait", "jobs", "--all", "--for", "condition=Complete", "--timeout", "60s")
			expect(t, "runs of the siblings", []int{n.Runs("slow"), n.Runs("flaky")}, []int{1, 3})
			for name, pod := range pods {
				expect(t, "refusals of "+name, n.LedgerPod(pod).GetPod().GetRefusals(), 0)
			}
		}
		for name, pod := range pods {
			got[name] = fateOf(n, pod, name)
		}
		return got
	})
}

// startJob makes a Job of a container that succeeds at once and its sibling, and returns its pod's name.
func startJob(n *node.Node, name string, policy corev1.RestartPolicy, sibling corev1.Container) (pod string) {
	spec := node.NewPod(name, policy, "true").Spec
	spec.Containers = append(spec.Containers, sibling)
	_, err := n.Kube().BatchV1().Jobs(metav1.NamespaceDefault).Create(context.Background(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: spec}},
	}, metav1.CreateOptions{})
	n.Must(err)
	return awaitPodOfJob(n, name)
}

func awaitPodOfJob(n *node.Node, name string) (pod string) {
	n.Await("the pod of Job "+name, func() bool {
		list, err := n.Pods().List(context.Background(), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + name})
		n.Must(err)
		if len(list.Items) > 0 {
			pod = list.Items[0].Name
		}
		return pod != ""
	})
	return pod
}
