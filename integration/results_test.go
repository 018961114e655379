package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// shownEnd returns a container's exit code and reason as "6/Error", or nothing unless it is reported as terminated.
func shownEnd(n *node.Node, pod, container string) string {
	if end := ending(n.Pod(pod), container); end != nil {
		return fmt.Sprintf("%d/%s", end.ExitCode, end.Reason)
	}
	return ""
}

func kubeletPredates137(n *node.Node) bool {
	v, err := version.ParseGeneric(strings.TrimPrefix(n.Run("kubelet", "--version"), "Kubernetes "))
	n.Must(err)
	return v.Minor() < 37
}

// The kubelet removes an evicted pod's containers as they die, often before it has read how they ended.
func TestEvictedPodsShowTheirOwnExitCodes(t *testing.T) {
	t.Parallel()
	const trueEnd, unknownEnd = "6/Error", "137/ContainerStatusUnknown"
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.StartAPIServer()
		n.StartRuntime()
		n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name)
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--volume-stats-agg-period", "2s")
		var hogs []string
		for i := range 16 {
			pod := node.NewPod(fmt.Sprint("hog", i), never, "trap 'exit 6' TERM; "+node.Gate("fill")+"; cat /bin/sh >/disk/fill; sleep 1000 & wait")
			pod.Spec.TerminationGracePeriodSeconds = new(int64(10))
			mount(pod, "/disk", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("32Ki"))}})
			if i == 0 {
				// It ignores SIGTERM, and so outlives its sibling by the whole grace period.
				pod.Spec.Containers = append(pod.Spec.Containers, node.NewContainer("slow", "trap '' TERM; sleep 1000 & wait"))
			}
			n.Create(pod)
			hogs = append(hogs, pod.Name)
		}
		n.AwaitPhase(running, hogs...)

		n.Open("fill")
		n.AwaitPhase(failed, hogs...)
		n.Await("the kubelet to remove the containers", func() bool { return len(n.Direct().Containers(hogs...)) == 0 })
		for _, hog := range hogs {
			n.Await(hog+" to be reported as terminated", func() bool { return shownEnd(n, hog, hog) != "" })
		}
		kubeletCanary(n)

		unknown := 0
		for _, hog := range hogs {
			expect(t, hog+"'s reason", n.Pod(hog).Status.Reason, "Evicted")
			expect(t, "runs of "+hog, n.Runs(hog), 1)
			if end := shownEnd(n, hog, hog); !n.Protected && end == unknownEnd {
				unknown++
			} else {
				expect(t, hog+"'s end", end, trueEnd)
			}
		}
		if !n.Protected {
			t.Logf("a stock node, where it is a race: %d of %d show %s", unknown, len(hogs), unknownEnd)
			return
		}
		expect(t, "the slow container's end", shownEnd(n, hogs[0], "slow"), "137/Error")

		t.Log("half of the pods are deleted, and the rest are left to the collector")
		kept, deleted := hogs[:8], hogs[8:]
		// The collector's rounds are a minute apart, so no deletion may need one.
		n.Run(append([]string{"kubectl", "delete", "pod", "--timeout", "30s"}, deleted...)...)
		if !node.Within(node.Patience, func() bool {
			return !slices.ContainsFunc(n.LedgerPods(hogs...), func(p *adminpb.Pod) bool { return p.GetTombstones() > 0 }) &&
				len(n.Direct().Sandboxes(hogs...)) == 0
		}) {
			t.Errorf("the collector has not settled:\n%s", n.Run(n.LedgerCommand("pods", "-o", "wide")...))
		}
		for _, hog := range kept {
			expect(t, hog+"'s end after the collection", shownEnd(n, hog, hog), trueEnd)
		}
		expectNoRefusal(t, n)
	})
}

// The stories share a node, and each has a new kubelet.
func TestResultsOutliveTheirRecords(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster()
		t.Run("the message of a start error", func(t *testing.T) { playPrunedStartError(t, n.With(t)) })
		t.Run("static pods that are collected at a start", func(t *testing.T) { playCollectedStaticPods(t, n.With(t)) })
		t.Run("an init container that is collected", func(t *testing.T) { playCollectedInitContainer(t, n.With(t)) })
	})
}

func playPrunedStartError(t *testing.T, n *node.Node) {
	needContainerd(t)
	pod := node.NewPod("typo", never, "")
	pod.Spec.Containers[0].Command = []string{"/no-such-program"}
	n.Create(pod)
	n.AwaitPhase(failed, "typo")
	awaitSandboxesStopped(n, "typo")
	message := func() string {
		if end := ending(n.Pod("typo"), "typo"); end != nil {
			return end.Message
		}
		return ""
	}
	before := message()
	expectIn(t, "the message", before, "no such file")

	n.Direct().Prune("typo")
	n.Restart(node.Kubelet)
	kubeletCanary(n)
	expect(t, "the message after a prune and a new kubelet", message(), before)
	expect(t, "the end", shownEnd(n, "typo", "typo"), "128/StartError")
}

// collectDeadContainers starts a new kubelet that keeps no dead containers, and
// waits until its first round has taken those of the pods from the runtime.
func collectDeadContainers(n *node.Node, pods ...string) {
	dead := map[string]bool{}
	for _, container := range n.Direct().Containers(pods...) {
		dead[container.GetId()] = container.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
	}
	n.Kill(node.Kubelet)
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--maximum-dead-containers", "0")
	n.Await("the collector", func() bool {
		return !slices.ContainsFunc(n.Direct().Containers(pods...), func(c *runtimeapi.Container) bool { return dead[c.GetId()] })
	})
}

// The collector races the new kubelet's first look at each pod, so there are several.
func playCollectedStaticPods(t *testing.T, n *node.Node) {
	tasks, want := []string{"task0", "task1", "task2", "task3"}, fates{}
	for _, task := range tasks {
		n.AddStatic(node.NewPod(task, never, "true"))
		want[task] = fate{succeeded, 0, 1}
	}
	n.AwaitPhase(succeeded, tasks...)
	awaitSandboxesStopped(n, tasks...)
	for _, task := range tasks {
		awaitSpec(n, task, never)
	}

	collectDeadContainers(n, tasks...)
	awaitVerdict(n, tasks...)
	if !n.Protected {
		t.Logf("a stock node, where it is a race: %+v", fatesOf(n, tasks...))
		// The kubelet after that has nothing left to read.
		n.Restart(node.Kubelet)
		n.AwaitRuns(2, tasks...)
		return
	}
	expect(t, "fates", fatesOf(n, tasks...), want)
	expect(t, "calls that were let through", proxyLog(n, func(l logLine) bool { return l.Msg == "let through" }), nil)
}

func playCollectedInitContainer(t *testing.T, n *node.Node) {
	pod := node.NewPod("server", always, node.Gate("crash$(wc -l </runs/server)")+"; exit 1")
	pod.Spec.InitContainers = []corev1.Container{node.NewContainer("setup", "true")}
	n.Create(pod)
	n.AwaitPhase(running, "server")
	sandbox := readySandbox(n, "server").GetId()

	collectDeadContainers(n, "server")
	kubeletCanary(n)
	expect(t, "runs of the init container before any crash", n.Runs("setup"), 1)

	for crash := 1; crash <= 2; crash++ {
		n.Open(fmt.Sprint("crash", crash))
		n.AwaitRuns(crash+1, "server")
		expect(t, "the ready sandbox", readySandbox(n, "server").GetId(), sandbox)
		if runs := n.Runs("setup"); n.Protected || !kubeletPredates137(n) {
			expect(t, fmt.Sprint("runs of the init container after crash ", crash), runs, 1)
		} else {
			expect(t, "the init container has run again on a stock node", runs > 1, true)
			return
		}
	}
	n.AwaitPhase(running, "server")
}
