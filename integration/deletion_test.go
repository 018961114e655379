package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// pullingPod notes its run, and then outlasts its grace period.
func pullingPod(name string) *corev1.Pod {
	pod := node.NewPod(name, never, "sleep 1000")
	node.Pulling(&pod.Spec.Containers[0])
	return pod
}

func execHook(script string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}
}

// hookedPod has a postStart hook that waits at the gate of its name.
func hookedPod(name string, grace int64) *corev1.Pod {
	pod := node.NewPod(name, always, "trap '"+node.Note(name, "term")+"; exit 0' TERM; sleep 1000 & wait")
	pod.Spec.TerminationGracePeriodSeconds = &grace
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{
		PostStart: execHook(node.Note(name, "post-start") + "; " + node.Gate(name) + "; " + node.Note(name, "post-start-done")),
		PreStop:   execHook(node.Note(name, "pre-stop")),
	}
	return pod
}

func awaitGone(n *node.Node, pods ...string) {
	for _, name := range pods {
		n.Await(name+" to be gone", func() bool { return n.Pod(name).Name == "" })
	}
}

// deletionCanary returns once the kubelet has stopped and deleted a pod that was deleted after all others.
func deletionCanary(n *node.Node) {
	name := nextCanary()
	n.Create(node.NewPod(name, never, "sleep 1000"))
	n.AwaitRuns(1, name)
	n.Delete(name)
	awaitGone(n, name)
}

// awaitDeadline returns once a deleted pod's grace period is over, and the node has had time to act on that.
func awaitDeadline(n *node.Node, pod string) {
	n.Await("the deadline of "+pod, func() bool {
		deadline := n.Pod(pod).DeletionTimestamp
		return deadline == nil || time.Now().After(deadline.Time)
	})
	deletionCanary(n)
}

func awaitTerminating(n *node.Node, pods ...string) {
	for _, name := range pods {
		if n.Protected {
			awaitLedger(n, name, "its deletion", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetTerminating() != nil })
		}
	}
}

func TestADeletedPodNeitherWaitsNorBegins(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"stock", "observe", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			n := node.Start(t, node.Config{Protected: mode != "stock"})
			registry := n.StartSlowRegistry()
			n.UpInCluster("--mode", mode, "--metrics-address", proxyMetrics)
			n.EnableHolds()
			playDeletions(t, n, registry, mode == "enforce")
			if n.Protected {
				expect(t, "the waits that are counted", n.Metric(proxyMetrics, `cri_ledger_decisions_total{decision="wait_ended"}`), 2)
				expect(t, "skipped starts are counted", n.Metric(proxyMetrics, `cri_ledger_decisions_total{decision="skipped"}`) >= 4, true)
				expectIn(t, "the history", n.Run(n.LedgerCommand("inspect", "pulling")...), "wait ended", "the pull of "+node.SlowImages+"pulling:1", "container second")
			}
		})
	}
}

func playDeletions(t *testing.T, n *node.Node, registry *node.SlowRegistry, protects bool) {
	pulling := pullingPod("pulling")
	pulling.Spec.Containers = append(pulling.Spec.Containers, node.NewContainer("second", "sleep 1000"))
	network := n.Hold(node.Network, "early")
	n.Create(pulling, hookedPod("hooked", 5), node.NewPod("early", never, "sleep 1000"))
	n.Await("the pull", registry.Asked)
	n.AwaitNote("post-start", "hooked")
	network.Await()
	// The kubelet pulls one image at a time, so these two wait behind the first.
	n.Create(pullingPod("queued"), pullingPod("forced"))
	n.Await("their turns to be asked for", func() bool { return strings.Count(n.Run("kubectl", "get", "events"), "Pulling image") == 3 })

	n.ForceDelete("forced")
	n.Delete("queued", "early", "hooked", "pulling")
	awaitTerminating(n, "early")
	network.Release()
	awaitGone(n, "early")
	waiting, containers := []string{"pulling", "queued", "hooked"}, []string{"pulling", "second", "queued", "forced", "early"}
	if !protects {
		awaitDeadline(n, "hooked")
		expect(t, "the pods that have gone", slices.DeleteFunc(slices.Clone(waiting), func(name string) bool { return n.Pod(name).Name != "" }), []string{})
		registry.Release()
		n.Open("hooked")
		n.AwaitRuns(1, containers...)
		return
	}
	awaitGone(n, waiting...)
	n.Await("the forced pod's sandbox to stop", func() bool { return len(n.AddressesOf("forced")) == 0 })
	expect(t, "how the hooked pod shut down", n.Notes("hooked"), []string{"post-start", "pre-stop", "term"})
	n.Await("the Events", func() bool {
		events := n.Run("kubectl", "get", "events")
		return strings.Count(events, "WaitEnded") == 2 && strings.Count(events, "StartSkipped") == 4
	})

	expect(t, "the pulls that go on", registry.Held(), 1)
	expectIn(t, "calls", n.Run(n.LedgerCommand("calls")...), "cri-ledger", node.SlowImages+"pulling:1")
	registry.Release()
	n.Await("the image", func() bool { return n.HasImage(node.SlowImages + "pulling:1") })
	for _, name := range containers {
		expect(t, "runs of "+name, n.Runs(name), 0)
	}
}

func TestADeletedPodKeepsWhatItNeeds(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		registry := n.StartSlowRegistry()
		n.UpInCluster()
		registry.Release()
		meshed := withSidecar(node.NewPod("meshed", always, node.Forever), "mesh", inFirstRun("mesh", node.Gate("crash")+"; exit 1"))
		node.Pulling(&meshed.Spec.InitContainers[0])
		meshed.Spec.TerminationGracePeriodSeconds = new(int64(600))
		meshed.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: execHook(`until [ "$(wc -l </runs/mesh)" = 2 ]; do sleep 0.2; done`)}
		lingering := hookedPod("lingering", 600)
		lingering.Spec.Containers[0].Lifecycle.PreStop = execHook(node.Note("lingering", "pre-stop") + "; " + node.Gate("late") + "; " + node.Note("lingering", "pre-stop-done"))
		n.Open("lingering")
		n.Create(meshed, lingering, hookedPod("patient", 600), node.NewPod("debugged", always, node.Forever))
		n.AwaitPhase(running, "meshed", "lingering", "debugged")
		n.AwaitNote("post-start", "patient")

		registry.Hold()
		n.Open("crash")
		n.Await("the sidecar's pull", registry.Asked)
		debugged, shell := n.Pod("debugged"), node.NewContainer("shell", "sleep 1000")
		node.Pulling(&shell)
		debugged.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon(shell)}}
		_, err := n.Pods().UpdateEphemeralContainers(t.Context(), "debugged", debugged, metav1.UpdateOptions{})
		n.Must(err)
		n.AddStatic(pullingPod("static"))
		n.Await("two more pulls to be asked for", func() bool {
			return strings.Contains(n.Run("kubectl", "get", "events"), "slow/shell") && n.Pod("static-"+node.Name).Name != ""
		})

		n.Delete("meshed", "debugged", "patient", "lingering", "static-"+node.Name)
		n.AwaitNote("pre-stop", "lingering")
		n.Run("kubectl", "delete", "pod", "lingering", "--wait=false", "--grace-period=1") // which the kubelet's hook does not hear of
		awaitTerminating(n, "meshed", "debugged", "patient")
		deletionCanary(n)
		registry.Release()
		n.Open("patient")
		n.Open("late")

		awaitGone(n, "meshed", "debugged", "patient", "lingering")
		n.AwaitRuns(1, "static")
		n.RemoveStatic("static")
		expect(t, "runs of the sidecar and of the debug container", []int{n.Runs("mesh"), n.Runs("shell")}, []int{2, 1})
		expect(t, "a pod whose hook ends in time", n.Notes("patient"), []string{"post-start", "post-start-done", "pre-stop", "term"})
		expect(t, "a pod whose preStop hook is late", n.Notes("lingering"), []string{"post-start", "post-start-done", "pre-stop", "pre-stop-done", "term"})

		registry.Hold()
		n.Create(pullingPod("stalled"))
		n.Await("a pull", registry.Asked)
		n.Delete("stalled")
		deletionCanary(n)
		n.Stop(node.Kubelet)
		n.Await("the pull to end with its kubelet", func() bool { return registry.Held() == 0 })
		n.Resume(node.Kubelet)

		// A replacement has the name and the image of a deleted pod, and another UID.
		registry.Hold()
		n.Create(pullingPod("replaced"))
		n.Await("the first pull", registry.Asked)
		n.ForceDelete("replaced")
		replacement := pullingPod("replaced")
		replacement.Spec.Containers[0].Command = node.NewContainer("replacement", node.Forever).Command
		n.Create(replacement)
		deletionCanary(n)
		registry.Release()
		n.AwaitRuns(1, "replacement")
		expect(t, "the replacement's warnings", n.Run("kubectl", "get", "events", "-o", "name", "--field-selector", "reason=Failed,involvedObject.uid="+uidOf(n, "replaced")), "")
	})
}

func TestAHookThatEndsLateChangesNoShutdown(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster()
		hasty := hookedPod("hasty", 3600)
		hasty.Spec.Containers[0].Command = []string{"sleep", "3600"}
		stoppable := func(name string) string {
			return "trap '" + node.Note("order", name) + "; exit 0' TERM; sleep 1000 & wait"
		}
		meshed := withSidecar(node.NewPod("meshed", always, stoppable("main")), "mesh", "[ -e /runs/crash.open ] || { "+node.Gate("crash")+"; exit 1; }; "+stoppable("mesh"))
		meshed.Spec.TerminationGracePeriodSeconds = new(int64(5))
		meshed.Spec.InitContainers[0].Lifecycle = &corev1.Lifecycle{
			PostStart: execHook("[ ! -e /runs/crash.open ] || { " + node.Note("mesh", "post-start") + "; " + node.Gate("hasty") + "; }"),
		}
		// Its sidecar is an ordinary container, whose preStop hook waits for the app to have been told to stop.
		plain := hookedPod("plain", 5)
		plain.Spec.Containers[0].Lifecycle.PreStop = execHook("until [ -e /runs/app.notes ]; do sleep 0.2; done; " + node.Note("plain", "pre-stop"))
		plain.Spec.Containers = slices.Insert(plain.Spec.Containers, 0, node.NewContainer("app", "trap '"+node.Note("app", "term")+"; exit 0' TERM; sleep 1000 & wait"))
		n.Create(hasty, meshed, plain)
		n.AwaitPhase(running, "meshed")
		n.Open("crash")
		n.AwaitNote("post-start", "hasty", "mesh", "plain")

		n.Run("kubectl", "delete", "pod", "hasty", "--now", "--wait=false")
		n.Delete("plain", "meshed")
		awaitDeadline(n, "meshed")
		n.Open("hasty")
		n.Open("plain")
		awaitGone(n, "hasty", "meshed", "plain")
		expect(t, "the ordinary sidecar's preStop hook ended", slices.Contains(n.Notes("plain"), "pre-stop"), true)
		expect(t, "the order of the shutdown", n.Notes("order"), []string{"main", "mesh"})
	})
}

// BenchmarkDeletedJob gives the registry back after a minute, if pods are left by then.
func BenchmarkDeletedJob(b *testing.B) {
	const pods = 50
	for _, config := range []node.Config{{}, protected} {
		b.Run(config.Kind(), func(b *testing.B) {
			n := node.Start(b, config)
			registry := n.StartSlowRegistry()
			n.UpInCluster()
			n.StartControllerManager("garbagecollector") // which deletes a deleted Job's pods
			_, err := n.Kube().BatchV1().Jobs(metav1.NamespaceDefault).Create(b.Context(), &batchv1.Job{
				ObjectMeta: metav1.ObjectMeta{Name: "job"},
				Spec:       batchv1.JobSpec{Parallelism: new(int32(pods)), Template: corev1.PodTemplateSpec{Spec: pullingPod("job").Spec}},
			}, metav1.CreateOptions{})
			n.Must(err)
			n.Await("each pod to want its image", func() bool { return strings.Count(n.Run("kubectl", "get", "events"), "Pulling image") == pods })
			left := func() int {
				list, err := n.Pods().List(b.Context(), metav1.ListOptions{})
				n.Must(err)
				return len(list.Items)
			}

			began := time.Now()
			n.Run("kubectl", "delete", "job", "job", "--wait=false")
			node.Within(time.Minute, func() bool { return left() == 0 })
			b.ReportMetric(float64(left()), "left-after-a-minute")
			registry.Release()
			n.Await(fmt.Sprint("all ", pods, " pods to be gone"), func() bool { return left() == 0 })
			b.ReportMetric(time.Since(began).Seconds(), "s-until-gone")
			b.ReportMetric(float64(n.Runs("job")), "runs")
			b.ReportMetric(0, "ns/op")
		})
	}
}
