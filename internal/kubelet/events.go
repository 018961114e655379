package kubelet

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// A pod gets podEventBurst Events at once, and then one each podEventGap.
	podEventBurst = 5
	podEventGap   = time.Minute
	// The node posts nodeEventBurst Events at once, and then one each nodeEventGap.
	nodeEventBurst = 20
	nodeEventGap   = 500 * time.Millisecond

	maxQueuedEvents = 256
	maxLimitedPods  = 1024
	maxEventMessage = 1024
)

// Event posts an Event of type "Normal" or "Warning" that `kubectl describe
// pod` shows. For a static pod, uid is its own and not its mirror's. Event never
// blocks: it queues until the source is synced, and drops what exceeds the
// pod's rate or the queue. A failure to post changes nothing else.
func (a *APIServer) Event(namespace, name, uid, eventType, reason, message string) {
	a.events.add(podEvent{namespace, name, uid, eventType, reason, clip(message, maxEventMessage), time.Now()})
}

type podEvent struct {
	namespace, name, uid  string
	kind, reason, message string
	at                    time.Time
}

type eventQueue struct {
	node    string
	log     *zap.Logger
	queue   chan podEvent
	overall *rate.Limiter

	mu     sync.Mutex
	perPod map[string]*rate.Limiter
}

func newEventQueue(node string, log *zap.Logger) *eventQueue {
	return &eventQueue{
		node:    node,
		log:     log,
		queue:   make(chan podEvent, maxQueuedEvents),
		overall: rate.NewLimiter(rate.Every(nodeEventGap), nodeEventBurst),
		perPod:  map[string]*rate.Limiter{},
	}
}

func (q *eventQueue) add(event podEvent) {
	if event.namespace == "" || event.name == "" || !q.allow(event.uid, event.at) {
		return
	}
	select {
	case q.queue <- event:
	default:
	}
}

func (q *eventQueue) allow(uid string, now time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.perPod[uid] == nil {
		// A limiter that has filled up again is as good as none.
		maps.DeleteFunc(q.perPod, func(_ string, l *rate.Limiter) bool { return l.TokensAt(now) >= podEventBurst })
		if len(q.perPod) >= maxLimitedPods {
			return false
		}
		q.perPod[uid] = rate.NewLimiter(rate.Every(podEventGap), podEventBurst)
	}
	return q.perPod[uid].AllowN(now, 1)
}

// post sends Events until the round is over. It finishes the one that it has
// begun, since a refusal both queues an Event and, by Refresh, ends the round.
func (q *eventQueue) post(ctx context.Context, client *apiClient, roundOver <-chan struct{}) {
	defer client.close()
	for {
		select {
		case <-roundOver:
			return
		case event := <-q.queue:
			if q.overall.Wait(ctx) != nil {
				return
			}
			err := client.rest.Post().Namespace(event.namespace).Resource("events").Body(event.object(q.node)).
				MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
			if err != nil {
				q.log.Debug("cannot post an Event", zap.String("uid", event.uid), zap.String("reason", event.reason), zap.Error(err))
			}
		}
	}
}

func (e podEvent) object(node string) *corev1.Event {
	const component = "cri-ledger"
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: e.namespace,
			// A pod's name alone may be as long as a name can be.
			Name: fmt.Sprintf("%s.%x", strings.TrimRight(clip(e.name, 200), ".-"), e.at.UnixNano()),
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: e.namespace, Name: e.name, UID: types.UID(e.uid),
		},
		Type:                e.kind,
		Reason:              e.reason,
		Message:             e.message,
		Source:              corev1.EventSource{Component: component, Host: node},
		ReportingController: component,
		ReportingInstance:   node,
		FirstTimestamp:      metav1.NewTime(e.at),
		LastTimestamp:       metav1.NewTime(e.at),
		Count:               1,
	}
}

func clip(s string, limit int) string { return strings.ToValidUTF8(s[:min(len(s), limit)], "") }
