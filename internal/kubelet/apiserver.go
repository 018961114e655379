package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/state"
)

// refreshGap is the least time between two lists that Refresh starts.
const refreshGap = 2 * time.Second

var (
	errRefresh = errors.New("a consistent read was asked for")
	// A watch breaks whenever an API server restarts. If more than that is
	// wrong, the next request will name it.
	errWatchBroke = &outage{cause: "the watch on the API server broke", routine: true}

	silenceKlog = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })
)

// APIServer is the pod source that lists and watches one node's pods in the API
// server. Its roster's ID is the UID of the Node object, without which it is
// not synced.
type APIServer struct {
	source
	kubeconfig, node string
	client           atomic.Pointer[apiClient] // nil until a kubeconfig has been read
	watchTimeout     time.Duration

	refresh      chan struct{}
	refreshLimit *rate.Limiter

	recorder   record.EventRecorder
	stopEvents context.CancelFunc
}

// NewAPIServer returns the source for the node nodeName. The kubeconfig need
// not exist yet.
//
// It calls changed with a pod's UID once the roster holds a change to that pod,
// and with "" after each sync or loss of sync, from the goroutine of Run.
func NewAPIServer(kubeconfig, nodeName string, log *zap.Logger, changed func(uid string)) *APIServer {
	silenceKlog()
	a := &APIServer{
		source:       source{name: "API server", log: log, changed: changed, backoff: backoffUpTo(5 * time.Second), hurry: make(chan struct{}, 1)},
		kubeconfig:   kubeconfig,
		node:         nodeName,
		watchTimeout: wait.Jitter(5*time.Minute, 1),
		refresh:      make(chan struct{}, 1),
		refreshLimit: rate.NewLimiter(rate.Every(refreshGap), 1),
	}
	a.startEvents()
	return a
}

// Run keeps the roster and posts Events until ctx ends. Call it once.
func (a *APIServer) Run(ctx context.Context) {
	defer a.stopEvents()
	a.run(ctx, a.listAndWatch)
}

// Refresh asks for a consistent read that begins after this call. It never
// blocks, and calls that come close together share one read. The roster stays
// meanwhile.
func (a *APIServer) Refresh() {
	select {
	case a.refresh <- struct{}{}:
	default:
	}
}

// Hurry has a source that is down try again without its backoff. It never blocks.
func (a *APIServer) Hurry() {
	select {
	case a.hurry <- struct{}{}:
	default:
	}
}

// listAndWatch runs a reflector from one list until another is needed. It
// returns nil if Refresh asked for that, as the roster is then still good.
func (a *APIServer) listAndWatch(ctx context.Context) *outage {
	select {
	case <-a.refresh: // the list below answers it
	default:
	}
	pods := &nodePods{api: a}
	var out *outage
	if pods.nodeUID, _, out = a.readNode(ctx); out != nil {
		return out
	}
	ctx, pods.stop = context.WithCancelCause(ctx)
	defer pods.refresher.Wait()
	defer pods.stop(nil)

	pods.ListWatch = cache.ListWatch{ListWithContextFunc: pods.list, WatchFuncWithContext: pods.watch}
	reflector := cache.NewReflectorWithOptions(pods, &corev1.Pod{}, pods, cache.ReflectorOptions{Name: "pods", Backoff: &a.backoff})
	// A lost connection reaches the reflector as an internal error, after which it would otherwise list.
	reflector.MaxInternalErrorRetryDuration = time.Second
	err := reflector.ListAndWatchWithContext(ctx)
	if err = cmp.Or(context.Cause(ctx), err); errors.Is(err, errRefresh) {
		return nil
	}
	out, _ = errors.AsType[*outage](err)
	return cmp.Or(out, errWatchBroke)
}

// readNode takes up a changed kubeconfig or a rotated certificate. It returns
// the Node's UID and, as it lists, the cluster's latest resource version.
func (a *APIServer) readNode(ctx context.Context) (uid types.UID, latest string, out *outage) {
	client, out := loadClient(a.kubeconfig, a.client.Load())
	if out != nil {
		return "", "", out
	}
	a.client.Store(client)
	var nodes corev1.NodeList
	if err := client.list("nodes", "metadata.name", a.node).Timeout(requestTimeout).Do(ctx).Into(&nodes); err != nil {
		return "", "", client.diagnose(fmt.Sprintf("read node %q (a kubelet may read only its own)", a.node), err)
	}
	if len(nodes.Items) != 1 || nodes.Items[0].UID == "" {
		return "", "", outagef(nil, "the API server has no node named %q", a.node)
	}
	return nodes.Items[0].UID, nodes.ResourceVersion, nil
}

// nodePods is both ends of one reflector: its ListerWatcher and its store.
type nodePods struct {
	cache.ListWatch
	api      *APIServer
	nodeUID  types.UID
	listings map[types.UID]*state.Listing // by the object's UID, which for a mirror is not the listing's

	stop      context.CancelCauseFunc // ends the reflector
	resuming  bool                    // the next watch is not the first since the list
	refresher sync.WaitGroup
}

// IsWatchListSemanticsUnSupported makes the reflector begin with list, and not with a streaming list.
func (*nodePods) IsWatchListSemanticsUnSupported() bool { return true }

// list ignores the reflector's options. They ask for a cached list, which could
// lack a new pod and so pass for its deletion, and for pages, of which only the
// first would use the index on spec.nodeName.
func (p *nodePods) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	client, list := p.api.client.Load(), new(corev1.PodList)
	err := client.list("pods", "spec.nodeName", p.api.node).Timeout(requestTimeout).Do(ctx).Into(list)
	// An answer that is not a list of pods can decode as an empty one.
	if err == nil && list.ResourceVersion == "" {
		err = apierrors.NewInternalError(errors.New("the list of pods has no resource version"))
	}
	if err != nil {
		return nil, client.diagnose("list the pods of node "+p.api.node, err)
	}
	return list, nil
}

// watch lets the reflector try again from the same resource version only after
// a 429. An API server that was down may have had its etcd restored meanwhile,
// so any other failure ends the reflector, and a list follows.
func (p *nodePods) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	watcher, out := p.openWatch(ctx, options.ResourceVersion)
	switch {
	case out == nil:
		// A list that cannot be kept up to date is not published.
		p.api.synced(p.roster())
		return watcher, nil
	case apierrors.IsTooManyRequests(out):
		p.api.fail(out)
		clock.Sleep(ctx, out.retryAfter())
	default:
		p.stop(out)
	}
	return nil, out
}

func (p *nodePods) openWatch(ctx context.Context, from string) (watch.Interface, *outage) {
	a := p.api
	if p.resuming {
		uid, latest, out := a.readNode(ctx)
		if out != nil {
			return nil, out
		}
		// After a restore of etcd, a watch from a version that is yet to come would stay silent.
		if order, err := resourceversion.CompareResourceVersion(latest, from); err != nil || order < 0 || uid != p.nodeUID {
			return nil, &outage{cause: "the Node was replaced, or etcd was restored from a backup", routine: true}
		}
	}
	p.resuming = true

	// The timer gives up a watch that does not begin, or does not end when it should.
	watchCtx, cancel := context.WithCancel(ctx)
	timer, began, client := time.AfterFunc(requestTimeout, cancel), time.Now(), a.client.Load()
	watcher, err := client.list("pods", "spec.nodeName", a.node).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", from).Param("timeoutSeconds", strconv.Itoa(int(a.watchTimeout.Seconds()))).Watch(watchCtx)
	if err != nil {
		return nil, client.diagnose("watch the pods of node "+a.node, err)
	}
	timer.Reset(a.watchTimeout + requestTimeout)

	// Refresh interrupts only an open watch, so it can neither starve a slow list nor cut a backoff short.
	p.refresher.Go(func() {
		select {
		case <-watchCtx.Done():
		case <-a.refresh:
			if a.refreshLimit.Wait(ctx) == nil {
				p.stop(errRefresh)
			}
		}
	})
	return stopHook{watcher, func() {
		ranFullTime := timer.Stop() && time.Since(began) >= a.watchTimeout*9/10
		cancel()
		if !ranFullTime && ctx.Err() == nil {
			a.fail(errWatchBroke)
		}
	}}, nil
}

// stopHook tells of the end of a watch, which a reflector keeps to itself.
type stopHook struct {
	watch.Interface
	stopped func()
}

func (w stopHook) Stop() {
	w.Interface.Stop()
	w.stopped()
}

func (p *nodePods) Replace(objects []any, _ string) error {
	p.listings = make(map[types.UID]*state.Listing, len(objects))
	for _, object := range objects {
		pod := object.(*corev1.Pod)
		p.listings[pod.UID] = apiListing(pod)
	}
	return nil
}

func (p *nodePods) Add(object any) error { return p.Update(object) }

func (p *nodePods) Update(object any) error {
	pod := object.(*corev1.Pod)
	if listing := apiListing(pod); !sameListing(p.listings[pod.UID], listing) {
		p.listings[pod.UID] = listing
		p.api.publish(p.roster())
	}
	return nil
}

func (p *nodePods) Delete(object any) error {
	delete(p.listings, object.(*corev1.Pod).UID)
	p.api.publish(p.roster())
	return nil
}

func (*nodePods) Resync() error { return nil }

// roster settles claims to one UID: a mirror never displaces a pod of the API
// server's own, and mirrors that disagree say nothing.
func (p *nodePods) roster() *Roster {
	pods := make(map[string]*state.Listing, len(p.listings))
	var disputed []string
	for _, listing := range p.listings {
		if rival := pods[listing.UID]; rival == nil || !listing.Mirror {
			pods[listing.UID] = listing
		} else if !sameListing(rival, listing) {
			disputed = append(disputed, listing.UID)
		}
	}
	for _, uid := range disputed {
		if listing := pods[uid]; listing != nil && listing.Mirror {
			delete(pods, uid)
		}
	}
	return &Roster{ID: string(p.nodeUID), Pods: pods}
}
