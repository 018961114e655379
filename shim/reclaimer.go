package shim

import (
	"context"
	"sync"
	"time"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// reclaimAtOnce bounds the pods that are reclaimed in parallel.
	reclaimAtOnce = 8
	// reclaimWait bounds one try. A pod that hangs for longer, on a dead mount
	// perhaps, gives up its place and is not tried again until it returns.
	reclaimWait = 30 * time.Second
	// A pod that still holds something is tried again after a doubling delay.
	firstRetry, lastRetry = 500 * time.Millisecond, 30 * time.Second
)

// reclaimer decides when each inactive pod has its turn.
type reclaimer struct {
	*Server

	places chan struct{}
	mu     sync.Mutex
	turns  map[string]*turn
}

// turn is the state of the tries on one pod, whose grace began at since.
type turn struct {
	since, retryAt time.Time
	delay          time.Duration
	busy           bool
}

func (s *Server) wakeReclaimer() {
	select {
	case s.reclaimDue <- struct{}{}:
	default:
	}
}

// graceOver returns when the reclaimer may first touch the pod, if there is anything to do.
func (s *Server) graceOver(p *state.Pod) (time.Time, bool) {
	return p.Progress.Since.Add(s.cfg.ReclaimGrace), !p.Progress.Since.IsZero() && !p.Reclaimed()
}

func (s *Server) reclaimLoop(ctx context.Context) {
	r := &reclaimer{Server: s, places: make(chan struct{}, reclaimAtOnce), turns: map[string]*turn{}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(r.schedule(ctx)):
		case <-s.reclaimDue:
		}
		// Wakes come in bursts, and each round reads the whole ledger.
		sleep(ctx, 5*time.Millisecond)
	}
}

// schedule starts each try that is due, and returns the time until the next.
func (r *reclaimer) schedule(ctx context.Context) (wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wait, turns := time.Hour, map[string]*turn{}
	for _, p := range r.ledger.Pods() {
		t := r.turns[p.UID]
		due, pending := r.graceOver(p)
		switch {
		case t != nil && t.busy:
			turns[p.UID] = t
			continue
		case !pending:
			continue
		case t == nil || !t.since.Equal(p.Progress.Since):
			t = &turn{since: p.Progress.Since, retryAt: due, delay: firstRetry}
		}
		turns[p.UID] = t
		if until := time.Until(t.retryAt); until > 0 {
			wait = min(wait, until)
			continue
		}
		t.busy = true
		go r.try(ctx, p, t)
	}
	r.turns = turns
	return wait
}

func (r *reclaimer) try(ctx context.Context, p *state.Pod, t *turn) {
	select {
	case r.places <- struct{}{}:
	case <-ctx.Done():
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reclaimWait)
	context.AfterFunc(ctx, func() { <-r.places })
	r.reclaim(ctx, p)
	cancel()

	r.mu.Lock()
	defer r.mu.Unlock()
	t.busy, t.retryAt, t.delay = false, time.Now().Add(t.delay), min(2*t.delay, lastRetry)
	r.wakeReclaimer()
}
