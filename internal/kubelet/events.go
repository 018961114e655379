package kubelet

import (
	"context"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/cri-ledger/cri-ledger/internal/clock"
)

const (
	component = "cri-ledger"
	// A pod gets podEventBurst Events of each type at once, and then one a minute.
	podEventBurst   = 5
	maxEventMessage = 1024
)

// Event posts an Event of type "Normal" or "Warning" that `kubectl describe
// pod` shows. For a static pod, uid is its own and not its mirror's. Event never
// blocks: it queues until the source is synced, and drops what exceeds the
// pod's rate or the queue. A failure to post changes nothing else.
func (a *APIServer) Event(namespace, name, uid, eventType, reason, message string) {
	if namespace != "" && name != "" {
		pod := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: types.UID(uid)}
		a.recorder.Event(pod, eventType, reason, strings.ToValidUTF8(message[:min(len(message), maxEventMessage)], ""))
	}
}

func (a *APIServer) startEvents() {
	ctx, cancel := context.WithCancel(context.Background())
	broadcaster := record.NewBroadcaster(record.WithContext(ctx),
		record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: podEventBurst, QPS: 1. / 60, LRUCacheSize: 1024}))
	broadcaster.StartRecordingToSink(eventSink{ctx, a})
	// An ObjectReference needs no scheme.
	a.recorder, a.stopEvents = broadcaster.NewRecorder(nil, corev1.EventSource{Component: component, Host: a.node}), cancel
}

// eventSink stands in for client-go's typed client, which would bring in its whole scheme.
type eventSink struct {
	ctx context.Context
	api *APIServer
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.send(event, func(c *apiClient) *rest.Request { return c.Post().Body(event) })
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.send(event, func(c *apiClient) *rest.Request { return c.Put().Name(event.Name).Body(event) })
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.send(event, func(c *apiClient) *rest.Request {
		return c.Patch(types.StrategicMergePatchType).Name(event.Name).Body(patch)
	})
}

func (s eventSink) send(event *corev1.Event, request func(*apiClient) *rest.Request) (*corev1.Event, error) {
	for _, err := s.api.Roster(); err != nil; _, err = s.api.Roster() {
		if !clock.Sleep(s.ctx, 250*time.Millisecond) {
			return nil, err
		}
	}
	stored := new(corev1.Event)
	err := request(s.api.client.Load()).Namespace(event.Namespace).Resource("events").Timeout(requestTimeout).Do(s.ctx).Into(stored)
	if err != nil {
		s.api.log.Debug("cannot post an Event", zap.String("uid", string(event.InvolvedObject.UID)), zap.String("reason", event.Reason), zap.Error(err))
	}
	return stored, err
}
