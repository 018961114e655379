package kubelet

import (
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podsapi "k8s.io/kubelet/pkg/apis/pods/v1alpha1"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// fakeKubelet serves the Pods API. As in a kubelet, what it lists and the
// events that it sends are two separate things.
type fakeKubelet struct {
	podsapi.UnimplementedPodsServer
	t        *testing.T
	server   *grpc.Server
	events   chan *podsapi.WatchPodsEvent // nil drops the watcher
	starting atomic.Bool
	lists    atomic.Int32

	mu   sync.Mutex
	pods [][]byte
}

func startKubelet(t *testing.T, root string, pods ...*corev1.Pod) *fakeKubelet {
	k := &fakeKubelet{t: t, server: grpc.NewServer(), events: make(chan *podsapi.WatchPodsEvent)}
	k.starting.Store(len(pods) == 0)
	k.has(pods...)
	check.Must(t, os.MkdirAll(root+"/pods-api", 0o755))
	listener, err := net.Listen("unix", root+"/pods-api/pods-api.sock")
	check.Must(t, err)
	podsapi.RegisterPodsServer(k.server, k)
	go func() { _ = k.server.Serve(listener) }()
	t.Cleanup(k.server.Stop)
	return k
}

func (k *fakeKubelet) encode(pod *corev1.Pod) []byte {
	raw, err := pod.Marshal()
	check.Must(k.t, err)
	return raw
}

func (k *fakeKubelet) has(pods ...*corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods = nil
	for _, pod := range pods {
		k.pods = append(k.pods, k.encode(pod))
	}
}

func (k *fakeKubelet) listed() [][]byte {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pods
}

func (k *fakeKubelet) send(kind podsapi.EventType, pod *corev1.Pod) {
	k.events <- &podsapi.WatchPodsEvent{Type: kind, Pod: k.encode(pod)}
}

func (k *fakeKubelet) ListPods(context.Context, *podsapi.ListPodsRequest) (*podsapi.ListPodsResponse, error) {
	defer k.lists.Add(1)
	return &podsapi.ListPodsResponse{Pods: k.listed()}, nil
}

func (k *fakeKubelet) GetPod(_ context.Context, req *podsapi.GetPodRequest) (*podsapi.GetPodResponse, error) {
	for _, raw := range k.listed() {
		if pod, err := decodePod(raw); err == nil && string(pod.UID) == req.GetPodUID() {
			return &podsapi.GetPodResponse{Pod: raw}, nil
		}
	}
	return nil, status.Error(codes.NotFound, "no such pod")
}

// add gives the kubelet one more pod.
func (k *fakeKubelet) add(pod *corev1.Pod) {
	k.mu.Lock()
	k.pods = append(k.pods, k.encode(pod))
	k.mu.Unlock()
	k.send(podsapi.EventType_ADDED, pod)
}

func (k *fakeKubelet) WatchPods(_ *podsapi.WatchPodsRequest, stream podsapi.Pods_WatchPodsServer) error {
	if k.starting.Load() {
		return status.Error(codes.FailedPrecondition, "initializing")
	}
	for _, pod := range k.listed() {
		_ = stream.Send(&podsapi.WatchPodsEvent{Type: podsapi.EventType_ADDED, Pod: pod})
	}
	_ = stream.Send(&podsapi.WatchPodsEvent{Type: podsapi.EventType_INITIAL_SYNC_COMPLETE})
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case event := <-k.events:
			if event == nil {
				return status.Error(codes.ResourceExhausted, "too slow")
			}
			_ = stream.Send(event)
		}
	}
}

// startPodsAPI keeps the root short, as a socket's path must be.
func startPodsAPI(t *testing.T) (w *witness, root string) {
	root, err := os.MkdirTemp("", "pods")
	check.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	w = newWitness(t)
	api := NewPodsAPI(root, w.log, w.changed, w.deleted)
	w.start(&api.source, api.Run)
	return w, root
}

func TestPodsAPIWaitsQuietlyForAKubelet(t *testing.T) {
	t.Parallel()
	w, root := startPodsAPI(t)
	w.expectDown(2, "no kubelet serves the Pods API")
	k := startKubelet(t, root)
	w.expectDown(1, "does not know all its pods yet")
	w.expectLog()

	k.has(newPod("a", corev1.PodFailed), mirrorOf("a", "mirror"))
	k.starting.Store(false)
	w.expect("changed() [a]")
	w.expectLog("info synced")
}

func TestPodsAPIReportsSpecsAndNoStatus(t *testing.T) {
	t.Parallel()
	w, root := startPodsAPI(t)
	pod := newPod("a", corev1.PodPending)
	k := startKubelet(t, root, pod)
	w.expect("changed() [a]")

	k.send(podsapi.EventType_MODIFIED, newPod("a", corev1.PodSucceeded))
	k.send(podsapi.EventType_ADDED, mirrorOf("a", "mirror"))
	k.add(newPod("b", corev1.PodPending))
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	k.send(podsapi.EventType_MODIFIED, pod)
	w.expect("changed(b) [a b]", "changed(a) [a b]")
}

func TestADeletedEventCountsOnlyOnceTheKubeletDropsThePod(t *testing.T) {
	t.Parallel()
	w, root := startPodsAPI(t)
	pod := newPod("a", corev1.PodRunning)
	k := startKubelet(t, root, pod)
	w.expect("changed() [a]")

	k.send(podsapi.EventType_DELETED, &corev1.Pod{ObjectMeta: pod.ObjectMeta})
	check.Eventually(t, "the kubelet has been asked twice", func() bool { return k.lists.Load() >= 2 })
	k.add(newPod("b", corev1.PodPending))
	w.expect("changed(b) [a b]")

	k.has()
	w.expect("changed(a) [b]", "deleted(a) [b]")
}

func TestAbsenceAloneIsNoDeletion(t *testing.T) {
	t.Parallel()
	w, root := startPodsAPI(t)
	k := startKubelet(t, root, newPod("a", corev1.PodRunning), newPod("b", corev1.PodRunning), newPod("ended", corev1.PodSucceeded))
	w.expect("changed() [a b ended]")

	k.has(newPod("a", corev1.PodRunning))
	w.expect("changed(ended) [a b]")
	k.events <- nil
	w.expect("changed() down", "changed() [a]")

	// A new kubelet process may not know the pod yet.
	k.send(podsapi.EventType_DELETED, newPod("a", ""))
	k.server.Stop()
	k = startKubelet(t, root, newPod("c", corev1.PodRunning))
	w.expect("changed() down", "changed() [c]")
	k.send(podsapi.EventType_DELETED, newPod("c", ""))
	k.has()
	w.expect("changed(c) []", "deleted(c) []")
	w.expectLog("info synced")
}

func TestAPodThatIsDeletedByForceLeavesWithNoDeletedEventAndStaysAway(t *testing.T) {
	t.Parallel()
	w, root := startPodsAPI(t)
	pod := newPod("stuck", corev1.PodRunning)
	k := startKubelet(t, root, pod)
	w.expect("changed() [stuck]")

	pod = pod.DeepCopy()
	pod.DeletionTimestamp = new(metav1.Now())
	k.has()
	k.send(podsapi.EventType_MODIFIED, pod)
	w.expect("changed(stuck) []")
	k.send(podsapi.EventType_MODIFIED, pod)
	k.send(podsapi.EventType_MODIFIED, newPod("stuck", corev1.PodFailed)) // from before its deletion
	k.send(podsapi.EventType_ADDED, newPod("stuck", corev1.PodRunning))
	k.add(newPod("next", corev1.PodRunning))
	w.expect("changed(next) [next]")
}

func TestAPodThatCannotBeDecodedEndsTheSync(t *testing.T) {
	t.Parallel()
	w, root := startPodsAPI(t)
	k := startKubelet(t, root, newPod("a", corev1.PodRunning))
	w.expect("changed() [a]")
	k.events <- &podsapi.WatchPodsEvent{Type: podsapi.EventType_MODIFIED, Pod: []byte{0xff}}
	w.expect("changed() down", "changed() [a]")
	w.expectLog("info synced", "warn decode a pod", "info synced")
}
