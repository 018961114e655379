package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const noteSidecar = "sidecar-signalled"

// inFlight is a set of pods, each in the middle of another long call of the kubelet's.
type inFlight struct {
	*node.Node
	t *testing.T
	// gate ends the hooks and the shutdowns. It also begins each name.
	gate                                                 string
	network, create, start, pull, postStart              string
	database, pair, second, withSidecar, sidecar, hooked string
	holds                                                []node.Hold
	releaseStarts                                        func()
}

func putInFlight(t *testing.T, n *node.Node, registry *node.SlowRegistry, gate string) *inFlight {
	f := &inFlight{
		Node: n, t: t, gate: gate,
		network: gate + "-network", create: gate + "-create", start: gate + "-start", pull: gate + "-pull", postStart: gate + "-post-start",
		database: gate + "-database", pair: gate + "-pair", second: gate + "-second",
		withSidecar: gate + "-with-sidecar", sidecar: gate + "-sidecar", hooked: gate + "-pre-stop",
	}
	registry.Hold()
	f.holds = []node.Hold{n.Hold(node.Network, f.network), n.Hold(node.RuncCreate, f.create), n.Hold(node.RuncStart, f.start)}
	f.releaseStarts = sync.OnceFunc(func() {
		registry.Release()
		for _, hold := range f.holds {
			hold.Release()
		}
	})
	t.Cleanup(func() {
		f.releaseStarts()
		n.Open(gate)
		n.Open(rerunOf(gate))
	})

	pair := databasePod(f.pair, gate)
	pair.Spec.Containers = append(pair.Spec.Containers, node.NewContainer(f.second, databaseScript(f.second, gate)))
	// The sidecar writes in its pod's notes, which then show the order of the two.
	// When a stop fails, the kubelet leaves the sidecars until the grace period is over, which is past a test's patience.
	withSidecar, hooked := databasePod(f.withSidecar, gate), preStopPod(f.hooked, gate)
	for name, pod := range map[string]*corev1.Pod{f.sidecar: withSidecar, f.hooked + "-sidecar": hooked} {
		sidecar := node.NewContainer(name, fmt.Sprintf("trap '%s; exit 0' TERM; sleep 2147483647 & wait", node.Note(pod.Name, noteSidecar)))
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		pod.Spec.InitContainers, pod.Spec.TerminationGracePeriodSeconds = []corev1.Container{sidecar}, new(int64(600))
	}
	postStart := node.NewPod(f.postStart, never, fmt.Sprintf("trap '%s' TERM; %s; %s",
		node.Note(f.postStart, noteSignalled), node.Gate(f.postStart), node.Note(f.postStart, noteClean)))
	postStart.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: slowHook(f.postStart, gate)}
	n.Create(databasePod(f.database, gate), pair, withSidecar, hooked, postStart,
		node.NewPod(f.network, never, "true"), node.NewPod(f.create, never, "true"), node.NewPod(f.start, never, "true"))
	n.AwaitPhase(running, f.stopping()...)
	n.AwaitNote(noteUp, f.database, f.pair, f.second, f.withSidecar, f.hooked)
	n.AwaitRuns(1, hookOf(f.postStart))
	for _, hold := range f.holds {
		hold.Await()
	}

	pull := node.NewPod(f.pull, never, "true")
	pull.Spec.Containers[0].Image, pull.Spec.Containers[0].ImagePullPolicy = "registry.test/"+gate+":1", corev1.PullIfNotPresent
	n.Create(pull)
	n.Delete(f.stopping()...)
	n.AwaitNote(noteSignalled, f.database, f.pair, f.second, f.withSidecar)
	n.AwaitRuns(1, hookOf(f.hooked))
	n.Await("the pull to begin", registry.Asked)
	return f
}

func (f *inFlight) starting() []string {
	return []string{f.network, f.create, f.start, f.pull, f.postStart}
}

func (f *inFlight) stopping() []string { return []string{f.database, f.pair, f.withSidecar, f.hooked} }

// letKubeletRetry waits until the kubelet has gone back to each call that failed, while the runtime is still at it.
func (f *inFlight) letKubeletRetry() {
	logged := func(message, pod string) int {
		return len(linesWith(f.Log(node.Kubelet), `"`+message+`".* pod="default/`+pod+`"`))
	}
	for _, pod := range []string{f.database, f.pair} {
		f.Await("the kubelet to be stopping "+pod, func() bool {
			return logged("Killing container with a grace period", pod) > logged("Container termination failed with gracePeriod", pod) || !isRunning(f.Node, pod)
		})
	}
	f.Await("the kubelet to be in the preStop hook", func() bool {
		return f.Runs(hookOf(f.hooked)) > logged("PreStop hook failed", f.hooked) || !isRunning(f.Node, f.hooked)
	})
	syncAgain(f.Node, f.starting()...)
}

// syncAgain has the kubelet take another turn with pods, whatever their backoff.
func syncAgain(n *node.Node, pods ...string) {
	for _, pod := range pods {
		_, err := n.Pods().Patch(context.Background(), pod, types.MergePatchType, []byte(`{"metadata": {"labels": {"edited": "yes"}}}`), metav1.PatchOptions{})
		n.Must(err)
	}
	kubeletCanary(n)
}

// expectUnharmed lets every call end, and judges the pods.
func (f *inFlight) expectUnharmed() {
	t := f.t
	t.Helper()
	f.letKubeletRetry()
	f.releaseStarts()

	for _, name := range []string{f.database, f.pair, f.second, f.withSidecar, f.sidecar, f.hooked, f.postStart} {
		expect(t, name+" still runs", runningContainer(f.Node, name) != "", true)
	}
	expect(t, "the notes of "+f.hooked+" in its hook", f.Notes(f.hooked), []string{noteUp})
	if t.Failed() {
		t.FailNow()
	}
	f.Open(f.gate)
	f.AwaitNote(noteHookEnded, f.hooked, f.postStart)
	f.Open(rerunOf(f.gate))
	f.AwaitPhase(running, f.postStart)
	f.Open(f.postStart)

	want := fates{}
	for _, pod := range f.starting() {
		awaitEnd(f.Node, pod)
		want[pod] = fate{succeeded, 0, 1}
	}
	awaitDeleted(f.Node, f.stopping()...)
	kubeletCanary(f.Node)
	expect(t, "fates", fatesOf(f.Node, f.starting()...), want)
	for name, notes := range map[string][]string{
		f.database:    {noteUp, noteSignalled, noteClean},
		f.pair:        {noteUp, noteSignalled, noteClean},
		f.second:      {noteUp, noteSignalled, noteClean},
		f.hooked:      {noteUp, noteHookEnded, noteSignalled, noteClean, noteSidecar},
		f.withSidecar: {noteUp, noteSignalled, noteClean, noteSidecar},
		f.postStart:   {noteHookEnded, noteClean},
	} {
		expect(t, "the notes of "+name, firstNotes(f.Node, name), notes)
		expect(t, "the runs of "+name, f.Runs(name), 1)
	}
	expect(t, "the runs of the postStart hook", f.Runs(hookOf(f.postStart)), 1)
	f.Delete(f.starting()...)
}

// runningContainer returns the id of the one that the runtime runs under a name, or nothing.
func runningContainer(n *node.Node, name string) string {
	all := n.Direct().Containers()
	if i := slices.IndexFunc(all, func(c *runtimeapi.Container) bool {
		return c.GetMetadata().GetName() == name && c.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING
	}); i >= 0 {
		return all[i].GetId()
	}
	return ""
}

// awaitDeleted waits until the kubelet has finished with pods that were deleted from the API server.
func awaitDeleted(n *node.Node, pods ...string) {
	for _, pod := range pods {
		n.Await(pod+" to be gone", func() bool { return uidOf(n, pod) == "" })
	}
}
