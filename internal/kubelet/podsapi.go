package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	podsapi "k8s.io/kubelet/pkg/apis/pods/v1alpha1"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// The kubelet is asked whether it still has its ended pods soon after one
	// ends, and then ever more rarely, as it logs each call.
	firstCheck = 250 * time.Millisecond
	lastCheck  = 30 * time.Second

	maxPodsMessage = 64 << 20
)

// PodsAPI is the pod source that a kubelet serves on a local socket. It gives
// specs, never a phase, and its roster's ID is empty. Absence from its roster
// proves nothing, since a 1.36 kubelet answers before it knows its pods.
//
// The kubelet sends DELETED when it has finished terminating a pod, even one
// that it keeps, such as a completed Job's or a static pod at shutdown. It
// sends nothing when it removes that pod later, or one that is deleted by force and
// cannot be stopped. So a pod that has ended or is being deleted stays in the roster
// until the same kubelet process no longer lists it.
type PodsAPI struct {
	source
	socket  string
	deleted func(uid string)
}

// NewPodsAPI returns the source for the kubelet whose root directory is root.
//
// It calls changed with a pod's UID once the roster holds a change to that pod,
// and with "" after each sync or loss of sync. It calls deleted once the roster
// has dropped a pod that the kubelet both reported as deleted and ceased to
// list. All calls come from the goroutine of Run.
func NewPodsAPI(root string, log *zap.Logger, changed, deleted func(uid string)) *PodsAPI {
	return &PodsAPI{
		source:  source{name: "Pods API", log: log, changed: changed, backoff: backoffUpTo(1500 * time.Millisecond)},
		socket:  filepath.Join(root, "pods-api", "pods-api.sock"),
		deleted: deleted,
	}
}

// Run keeps the roster until ctx ends. Call it once.
func (p *PodsAPI) Run(ctx context.Context) {
	p.run(ctx, func(ctx context.Context) *outage { return p.diagnose(p.follow(ctx)) })
}

func (p *PodsAPI) diagnose(err error) *outage {
	code := status.Code(err)
	switch {
	case errors.Is(err, fs.ErrNotExist), code == codes.Unimplemented:
		return &outage{cause: "no kubelet serves the Pods API at " + p.socket, routine: true}
	case code == codes.FailedPrecondition:
		return &outage{cause: "the kubelet does not know all its pods yet", routine: true}
	case errors.Is(err, unix.ECONNREFUSED), code == codes.Unavailable, code == codes.Canceled:
		return &outage{cause: "the kubelet is not running", routine: true}
	case code == codes.ResourceExhausted:
		return &outage{cause: "the kubelet dropped the watch", routine: true}
	}
	return &outage{cause: "the Pods API failed: " + err.Error()}
}

// follow watches one kubelet process until something fails.
func (p *PodsAPI) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "unix", p.socket)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	conn, err := clientOver(socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	client := podsapi.NewPodsClient(conn)
	stream, err := client.WatchPods(ctx, &podsapi.WatchPodsRequest{})
	if err != nil {
		return err
	}

	events, failed := make(chan *podsapi.WatchPodsEvent), make(chan error, 1)
	go func() {
		for {
			event, err := stream.Recv()
			if err != nil {
				failed <- err
				return
			}
			select {
			case events <- event:
			case <-ctx.Done():
			}
		}
	}()

	w := &podsWatch{api: p, client: client, pods: map[string]*state.Listing{}, ended: map[string]bool{}}
	for err == nil {
		select {
		case err = <-failed:
		case event := <-events:
			err = w.apply(ctx, event)
		case <-w.checkDue:
			err = w.check(ctx)
		}
	}
	return err
}

// clientOver makes a client that never dials again, so that all its answers
// come from one kubelet process.
func clientOver(socket net.Conn) (*grpc.ClientConn, error) {
	var used atomic.Bool
	return grpc.NewClient("passthrough:///kubelet",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxPodsMessage)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return socket, nil
		}))
}

// podsWatch is what one kubelet process has said.
type podsWatch struct {
	api    *PodsAPI
	client podsapi.PodsClient
	synced bool
	pods   map[string]*state.Listing
	// ended has the pods that may leave with no further event. The value is
	// true for those that had a DELETED event.
	ended map[string]bool

	checkDue   <-chan time.Time // nil while no check is planned
	checkDelay time.Duration
}

func (w *podsWatch) apply(ctx context.Context, event *podsapi.WatchPodsEvent) error {
	if event.GetType() == podsapi.EventType_INITIAL_SYNC_COMPLETE {
		w.synced = true
		w.api.synced(w.roster())
		return nil
	}
	pod, err := decodePod(event.GetPod())
	if err != nil {
		return err
	}
	uid := string(pod.UID)
	if uid == "" || isMirror(pod) {
		return nil
	}
	switch event.GetType() {
	case podsapi.EventType_DELETED:
		w.end(uid, true)
	case podsapi.EventType_ADDED, podsapi.EventType_MODIFIED:
		if w.synced && w.pods[uid] == nil {
			if isNew, err := w.isNew(ctx, pod); !isNew {
				return err
			}
		}
		if hasEnded(pod) || pod.DeletionTimestamp != nil {
			w.end(uid, w.ended[uid])
		} else {
			delete(w.ended, uid)
		}
		if listing := localListing(pod); !sameListing(w.pods[uid], listing) {
			w.pods[uid] = listing
			w.publish()
		}
	default:
	}
	return nil
}

// isNew tells a new pod from one that the kubelet has dropped. The statuses of that go on while it is stopped, and
// may come with a copy of the pod from before its deletion. The kubelet is asked only in doubt, as it refuses bursts of calls.
func (w *podsWatch) isNew(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if deleted := pod.DeletionTimestamp != nil; deleted || pod.Status.Phase == corev1.PodPending {
		return !deleted, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := w.client.GetPod(ctx, &podsapi.GetPodRequest{PodUID: string(pod.UID)})
	if status.Code(err) == codes.NotFound {
		return false, nil
	}
	return err == nil, err
}

func (w *podsWatch) end(uid string, deleted bool) {
	w.ended[uid] = deleted
	if w.checkDue == nil || w.checkDelay > firstCheck {
		w.planCheck(firstCheck)
	}
}

func (w *podsWatch) planCheck(delay time.Duration) {
	w.checkDue, w.checkDelay = time.After(delay), delay
}

// check drops the ended pods that the kubelet no longer has.
func (w *podsWatch) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := w.client.ListPods(ctx, &podsapi.ListPodsRequest{})
	if err != nil {
		return err
	}
	removed := maps.Clone(w.ended)
	for _, raw := range list.GetPods() {
		pod, err := decodePod(raw)
		if err != nil {
			return err
		}
		delete(removed, string(pod.UID))
	}
	for uid, deleted := range removed {
		delete(w.ended, uid)
		delete(w.pods, uid)
		w.publish()
		if deleted {
			w.api.deleted(uid)
		}
	}
	w.checkDue = nil
	if len(w.ended) > 0 {
		w.planCheck(min(2*w.checkDelay, lastCheck))
	}
	return nil
}

func (w *podsWatch) publish() {
	if w.synced {
		w.api.publish(w.roster())
	}
}

func (w *podsWatch) roster() *Roster { return &Roster{Pods: maps.Clone(w.pods)} }

func decodePod(raw []byte) (*corev1.Pod, error) {
	pod := new(corev1.Pod)
	if err := pod.Unmarshal(raw); err != nil {
		return nil, fmt.Errorf("decode a pod: %w", err)
	}
	return pod, nil
}
