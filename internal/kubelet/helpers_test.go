package kubelet

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func newPod(uid string, phase corev1.PodPhase) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod-" + uid, UID: types.UID(uid)},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers:    []corev1.Container{{Name: "main"}},
		},
		Status: corev1.PodStatus{Phase: phase},
	}
}

func mirrorOf(staticUID, uid string) *corev1.Pod {
	pod := newPod(uid, corev1.PodFailed)
	pod.Annotations = map[string]string{
		corev1.MirrorPodAnnotationKey: staticUID, hashAnnotation: staticUID, sourceAnnotation: "http",
	}
	return pod
}

// journal is a list that goroutines share.
type journal[T comparable] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// witness notes each callback of a source, with the roster as it was just then.
type witness struct {
	t      *testing.T
	source *source
	log    *zap.Logger
	logs   *observer.ObservedLogs
	calls  journal[string]
	seen   int
}

func newWitness(t *testing.T) *witness {
	core, logs := observer.New(zap.DebugLevel)
	return &witness{t: t, log: zap.New(core), logs: logs}
}

func (w *witness) changed(uid string) { w.calls.add("changed(" + uid + ") " + w.listed()) }

func (w *witness) deleted(uid string) { w.calls.add("deleted(" + uid + ") " + w.listed()) }

// listed spells the roster as "[a b=Failed]", or "down".
func (w *witness) listed() string {
	roster, err := w.source.Roster()
	if (roster == nil) == (err == nil) {
		w.t.Errorf("Roster = %v, %v", roster, err)
	}
	if roster == nil {
		return "down"
	}
	uids := slices.Sorted(maps.Keys(roster.Pods))
	for i, uid := range uids {
		if phase := roster.Pods[uid].Phase; phase != "" {
			uids[i] += "=" + string(phase)
		}
	}
	return "[" + strings.Join(uids, " ") + "]"
}

// start runs the source until the test ends.
func (w *witness) start(s *source, run func(context.Context)) {
	w.source = s
	var running sync.WaitGroup
	running.Go(func() { run(w.t.Context()) })
	w.t.Cleanup(func() {
		running.Wait()
		if w.listed() != "down" {
			w.t.Error("the roster outlives Run")
		}
	})
}

// expect waits for the next callbacks, which must be just these.
func (w *witness) expect(want ...string) {
	w.t.Helper()
	check.Eventually(w.t, "the calls are "+strings.Join(want, ", "), func() bool { return len(w.calls.all()) >= w.seen+len(want) })
	if got := w.calls.all()[w.seen:][:len(want)]; !slices.Equal(got, want) {
		w.t.Fatalf("got the calls %q, want %q", got, want)
	}
	w.seen += len(want)
}

// expectDown waits for that many failed attempts with this cause.
func (w *witness) expectDown(attempts int, cause string) {
	w.t.Helper()
	views := map[*view]bool{}
	check.Eventually(w.t, "the source is down with "+cause, func() bool {
		if v := w.source.view.Load(); v != nil && v.err != nil && strings.Contains(v.err.Error(), cause) {
			views[v] = true
		}
		return len(views) >= attempts
	})
}

// expectLog checks the lines above debug level, each by its level and a part of its text.
func (w *witness) expectLog(want ...string) {
	w.t.Helper()
	var got []string
	for _, entry := range w.logs.All() {
		if entry.Level > zap.DebugLevel {
			got = append(got, entry.Level.String()+" "+entry.Message)
		}
	}
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		level, text, _ := strings.Cut(want, " ")
		return strings.HasPrefix(got, level) && strings.Contains(got, text)
	}) {
		w.t.Errorf("got the log %q, want %q", got, want)
	}
}
