package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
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
	// logged is how long the kubelet's log was before.
	logged int
}

func putInFlight(t *testing.T, n *node.Node, registry *node.SlowRegistry, gate string) *inFlight {
	f := &inFlight{
		Node: n, t: t, gate: gate, logged: len(n.Log(node.Kubelet)),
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

// expectNoFailedCall lets the kubelet meet any failure, and then searches its log since the pods were made.
func (f *inFlight) expectNoFailedCall(after string) {
	f.t.Helper()
	kubeletCanary(f.Node)
	expect(f.t, "the kubelet's calls that failed after "+after, failedCalls(f.Log(node.Kubelet)[f.logged:]), "")
}

// failedCalls returns those lines of a kubelet's log. It passes over questions about records that the kubelet has just removed.
func failedCalls(log string) string {
	lines := linesWith(log, `from (runtime|image) service failed`)
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "code = NotFound") }), "")
}

// expectUnharmed lets every call end, and judges the pods.
func (f *inFlight) expectUnharmed() {
	t := f.t
	t.Helper()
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
	f.AwaitPhase(running, f.postStart)
	f.Open(f.postStart)

	want := fates{}
	for _, pod := range f.starting() {
		awaitEnd(f.Node, pod)
		want[pod] = fate{succeeded, 0, 1}
		expectLogLink(t, f.Node, pod)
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
		expect(t, "the notes of "+name, f.Notes(name), notes)
		expect(t, "the runs of "+name, f.Runs(name), 1)
	}
	expect(t, "the runs of the postStart and preStop hooks", []int{f.Runs(hookOf(f.postStart)), f.Runs(hookOf(f.hooked))}, []int{1, 1})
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

// expectLogLink looks where log shippers do, for the log of the reported run of a pod's first container.
func expectLogLink(t *testing.T, n *node.Node, name string) {
	t.Helper()
	pod := n.Pod(name)
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	link := fmt.Sprintf("/var/log/containers/%s_default_%s-%s.log", pod.Name, name, id)
	if !n.Succeeds("test", "-f", link) {
		t.Errorf("%s leads to no log", link)
	}
}

// awaitDeleted waits until the kubelet has finished with pods that were deleted from the API server.
func awaitDeleted(n *node.Node, pods ...string) {
	for _, pod := range pods {
		n.Await(pod+" to be gone", func() bool { return uidOf(n, pod) == "" })
	}
}
