package kubelet

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// pageSize bounds how many whole pods are in memory at once.
	pageSize = 32
	// refreshGap is the least time between two reads that Refresh starts.
	refreshGap = 2 * time.Second
)

// APIServer is the pod source that lists and watches one node's pods in the API
// server. Its roster's ID is the UID of the Node object, without which it is
// not synced.
//
// It works in rounds. Each reads the kubeconfig, connects anew, which takes up
// a rotated certificate, reads the Node and watches. A round begins with a list
// unless the watch before it ran its full time.
type APIServer struct {
	source
	kubeconfig, node string
	watchFor         time.Duration // the length of a round
	probe            time.Duration // see newAPIClient

	refresh        chan struct{}
	refreshLimit   *rate.Limiter
	refreshPlanned atomic.Bool

	events  *eventQueue
	posters sync.WaitGroup
}

// NewAPIServer returns the source for the node nodeName. The kubeconfig need
// not exist yet.
//
// It calls changed with a pod's UID once the roster holds a change to that pod,
// and with "" after each sync or loss of sync, from the goroutine of Run.
func NewAPIServer(kubeconfig, nodeName string, log *zap.Logger, changed func(uid string)) *APIServer {
	silenceKlog()
	return &APIServer{
		source:       source{name: "API server", log: log, changed: changed},
		kubeconfig:   kubeconfig,
		node:         nodeName,
		watchFor:     5 * time.Minute,
		probe:        10 * time.Second,
		refresh:      make(chan struct{}, 1),
		refreshLimit: rate.NewLimiter(rate.Every(refreshGap), 1),
		events:       newEventQueue(nodeName, log),
	}
}

// Run keeps the roster and posts Events until ctx ends. Call it once.
func (a *APIServer) Run(ctx context.Context) {
	defer a.posters.Wait()
	a.run(ctx, func(ctx context.Context) *outage {
		var pods nodePods
		for {
			if out := a.round(ctx, &pods); out != nil {
				return out
			}
		}
	})
}

// Refresh asks for a consistent read that begins after this call. It never
// blocks, and calls that come close together share one read. The roster stays
// meanwhile.
func (a *APIServer) Refresh() {
	if a.refreshPlanned.Swap(true) {
		return
	}
	time.AfterFunc(a.refreshLimit.Reserve().Delay(), func() {
		a.refreshPlanned.Store(false)
		select {
		case a.refresh <- struct{}{}:
		default:
		}
	})
}

// round returns nil if the roster is still good for the next one.
func (a *APIServer) round(ctx context.Context, pods *nodePods) *outage {
	client, out := newAPIClient(a.kubeconfig, a.probe)
	if out != nil {
		return out
	}
	defer client.close()
	node, out := a.readNode(ctx, client)
	if out != nil {
		return out
	}
	fresh := pods.version == "" || pods.node != node
	if fresh {
		*pods = nodePods{node: node, listings: map[types.UID]*state.Listing{}}
		if err := a.list(ctx, client, pods); err != nil {
			return client.diagnose("list the pods of node "+a.node, err)
		}
	}

	began := time.Now()
	watchCtx, cancel := context.WithTimeout(ctx, a.watchFor+requestTimeout)
	defer cancel()
	watcher, err := a.ownPods(client).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", pods.version).Param("timeoutSeconds", strconv.Itoa(int(a.watchFor.Seconds()))).
		Watch(watchCtx)
	if err != nil {
		return client.diagnose("watch the pods of node "+a.node, err)
	}
	defer watcher.Stop()
	// A list that cannot be kept up to date is not published.
	if fresh {
		a.synced(pods.roster())
	}
	a.posters.Go(func() { a.events.post(ctx, client, watchCtx.Done()) })

	for {
		select {
		case <-a.refresh:
			pods.version = ""
			return nil
		case event, open := <-watcher.ResultChan():
			if !open && watchCtx.Err() == nil && time.Since(began) >= a.watchFor*9/10 {
				return nil
			}
			pod, isPod := event.Object.(*corev1.Pod)
			if !isPod {
				return brokenWatch(event)
			}
			if pods.apply(event.Type, pod) {
				a.publish(pods.roster())
			}
		}
	}
}

// brokenWatch gets no warning. A watch breaks whenever an API server restarts,
// and if more than that is wrong the next round will name it.
func brokenWatch(last watch.Event) *outage {
	out := &outage{cause: "the watch on the API server broke", routine: true}
	if last.Type == watch.Error {
		out.detail = apierrors.FromObject(last.Object)
	}
	return out
}

func (a *APIServer) readNode(ctx context.Context, client *apiClient) (types.UID, *outage) {
	if a.node == "" || len(rest.IsValidPathSegmentName(a.node)) > 0 {
		return "", &outage{cause: fmt.Sprintf("%q is not a node name", a.node)}
	}
	var node corev1.Node
	err := client.get("nodes").Name(a.node).Timeout(requestTimeout).Do(ctx).Into(&node)
	switch {
	case apierrors.IsNotFound(err), err == nil && node.UID == "":
		return "", &outage{cause: fmt.Sprintf("the API server has no node named %q", a.node), detail: err}
	case err != nil:
		return "", client.diagnose(fmt.Sprintf("read node %q (a kubelet may read only its own)", a.node), err)
	}
	return node.UID, nil
}

// list names no resource version, which makes it a consistent read. A cached
// one could lack a new pod, and that would pass for its deletion.
func (a *APIServer) list(ctx context.Context, client *apiClient, pods *nodePods) error {
	for next := ""; ; {
		request := a.ownPods(client).Param("limit", strconv.Itoa(pageSize)).Timeout(requestTimeout)
		if next != "" {
			request.Param("continue", next)
		}
		var page corev1.PodList
		if err := request.Do(ctx).Into(&page); err != nil {
			return err
		}
		// An answer that is not a list of pods can decode as an empty one.
		if page.ResourceVersion == "" {
			return apierrors.NewInternalError(errors.New("the list of pods has no resource version"))
		}
		for i := range page.Items {
			pods.apply(watch.Added, &page.Items[i])
		}
		if next = page.Continue; next == "" {
			pods.version = page.ResourceVersion
			return nil
		}
	}
}

// ownPods has just the selector that the Node authorizer demands.
func (a *APIServer) ownPods(client *apiClient) *rest.Request {
	return client.get("pods").Param("fieldSelector", fields.OneTermEqualSelector("spec.nodeName", a.node).String())
}

// nodePods is the API server's pods of one node, as of one resource version.
type nodePods struct {
	node     types.UID
	version  string
	listings map[types.UID]*state.Listing // by the object's UID, which for a mirror is not the listing's
}

// apply reports whether the event changed a listing.
func (p *nodePods) apply(kind watch.EventType, pod *corev1.Pod) bool {
	p.version = pod.ResourceVersion
	old := p.listings[pod.UID]
	switch kind {
	case watch.Added, watch.Modified:
		p.listings[pod.UID] = apiListing(pod)
	case watch.Deleted:
		delete(p.listings, pod.UID)
	default:
	}
	return !sameListing(old, p.listings[pod.UID])
}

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
	return &Roster{ID: string(p.node), Pods: pods}
}
