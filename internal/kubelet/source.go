package kubelet

import (
	"context"
	"errors"
	"math"
	"reflect"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// steady is how long an attempt must last to start the backoff afresh.
	steady = 10 * time.Second
	// requestTimeout bounds every request but a watch.
	requestTimeout = 30 * time.Second
)

var (
	errNotSynced = errors.New("not synced yet")
	errStopped   = errors.New("stopped")
)

// Roster is everything that a synced pod source lists. A source that is down
// or not synced has none. A Roster is never changed once it is handed out.
type Roster struct {
	// ID names whose pods these are, so that the absence of a pod from another
	// node's or cluster's list is not taken for its deletion. For the API
	// server it is the UID of the Node object.
	ID string
	// Pods is keyed by Listing.UID.
	Pods map[string]*state.Listing
}

// outage is why a source has no roster.
type outage struct {
	// cause reads the same for as long as the same thing is wrong.
	cause string
	// detail may hold a port or a time, and so goes only into the log.
	detail error
	// routine outages get no warning.
	routine bool
}

func (o *outage) Error() string { return o.cause }

func (o *outage) Unwrap() error { return o.detail }

// retryAfter is how long the API server asked to be left alone, if it did.
func (o *outage) retryAfter() time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(o)
	return time.Duration(seconds) * time.Second
}

// backoffUpTo has jitter, so that nodes do not come back in step.
func backoffUpTo(limit time.Duration) wait.Backoff {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.25, Steps: math.MaxInt, Cap: limit}
}

// source is what both pod sources share: the roster, the retries and the log.
// Only Roster may be called from outside the goroutine of run.
type source struct {
	name    string
	log     *zap.Logger
	changed func(uid string)
	backoff wait.Backoff
	view    atomic.Pointer[view]
	hurry   chan struct{} // ends a backoff; nil if nothing does

	warned    string // the cause in the last warning, until the source recovers
	announced bool   // the log's last word is that the source is synced
}

// view has a roster, or the reason why there is none.
type view struct {
	roster *Roster
	err    error
}

// Roster returns what the source lists now, or nil and the reason while it is
// down or not synced. It never blocks.
func (s *source) Roster() (*Roster, error) {
	if v := s.view.Load(); v != nil {
		return v.roster, v.err
	}
	return nil, errNotSynced
}

// run repeats follow, which keeps the roster for as long as it can, until ctx
// ends. If follow returns nil, the roster stays and it is called again at once.
func (s *source) run(ctx context.Context, follow func(context.Context) *outage) {
	defer s.withdraw(errStopped)
	for backoff := s.backoff; ctx.Err() == nil; {
		began := time.Now()
		out := follow(ctx)
		if out == nil || time.Since(began) > steady {
			backoff = s.backoff
		}
		if out != nil && ctx.Err() == nil {
			s.fail(out)
			clock.Sleep(ctx, out.retryAfter())
			select {
			case <-ctx.Done():
			case <-s.hurry:
			case <-time.After(backoff.Step()):
			}
		}
	}
}

// fail withdraws the roster, and warns once for each cause.
func (s *source) fail(out *outage) {
	if !out.routine && out.cause != s.warned {
		s.warned, s.announced = out.cause, false
		s.log.Warn("pod source is down: "+out.cause, zap.String("source", s.name), zap.Error(out.detail))
	}
	s.withdraw(out)
}

// publish replaces the roster, and then reports each pod that differs from the
// one before. The roster must not be changed afterwards.
func (s *source) publish(roster *Roster) {
	old := s.view.Swap(&view{roster: roster})
	if old == nil || old.roster == nil {
		return
	}
	for uid, listing := range roster.Pods {
		if !sameListing(old.roster.Pods[uid], listing) {
			s.changed(uid)
		}
	}
	for uid := range old.roster.Pods {
		if roster.Pods[uid] == nil {
			s.changed(uid)
		}
	}
}

// synced publishes the result of a full read.
func (s *source) synced(roster *Roster) {
	if !s.announced {
		s.warned, s.announced = "", true
		s.log.Info("pod source is synced", zap.String("source", s.name), zap.Int("pods", len(roster.Pods)))
	}
	s.publish(roster)
	s.changed("")
}

func (s *source) withdraw(reason error) {
	if old := s.view.Swap(&view{err: reason}); old != nil && old.roster != nil {
		s.changed("")
	}
}

func sameListing(a, b *state.Listing) bool { return a == b || reflect.DeepEqual(a, b) }
