package shim

import (
	"context"
	"regexp"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/resume"
	"github.com/cri-ledger/cri-ledger/state"
)

// onlyReads matches the methods that may be repeated. Exec, Attach and PortForward only return a URL.
var onlyReads = regexp.MustCompile(`^(List.*|.*Status|.*Stats|.*Info|Version|RuntimeConfig|Exec|Attach|PortForward)$`)

// forward sends a unary call on. If it is the kubelet's and changes something, it gets
// a trace, and an exchange that outlives the process. about is what the ledger knows of it.
func (s *Server) forward(ctx context.Context, c *call, about *state.Call) (cri.Raw, state.Outcome, error) {
	s.markSent(c)
	if !c.changes || c.caller == state.Other && !s.unrecognised.Load() && c.conn == nil {
		return c.Forward(ctx, c.req)
	}
	t := inflight.Trace{Trace: cri.ParseTrace(c.verb, c.req), Method: string(c.verb), Outline: calls.Outline(&c.tracked), UID: c.uid, Call: about}
	t.Caller, t.Began = c.caller, inflight.Now()
	if deadline, bounded := c.context().Deadline(); bounded {
		t.Deadline = t.Began.Add(time.Until(deadline))
	}
	if c.conn == nil {
		c.traced, _ = s.kept.Begin(ctx, t, nil, nil)
		return c.Forward(ctx, c.req)
	}
	exchange, err := cri.OpenExchange(ctx, s.runtimePath, c.Method, c.req)
	// Like a kubelet's own, the shared connection goes on working when the socket's file is gone.
	if err == nil || ctx.Err() == nil && s.conn.GetState() == connectivity.Ready {
		c.traced, err = s.kept.Begin(ctx, t, c.conn, exchange)
	}
	if err != nil {
		return nil, state.Rejected, s.unlessReleased(err)
	}
	if exchange == nil {
		reply, outcome, err := c.Forward(ctx, c.req)
		return reply, outcome, s.unlessReleased(err)
	}
	reply, outcome, err := exchange.Await(ctx)
	c.SetMetadata(exchange.Metadata())
	return reply, outcome, s.unlessReleased(err)
}

// unlessReleased tells a call that has failed from one that is the next process's.
func (s *Server) unlessReleased(err error) error {
	if err != nil && s.kept.Released() {
		return resume.ErrReleased
	}
	return err
}

// losses has the calls that a kubelet may have seen fail with an earlier process, and the containers that it has asked to stop since.
type losses struct {
	mu      sync.Mutex
	traces  []state.Trace
	stopped map[string]bool
}

func (l *losses) add(t state.Trace) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.Lost = inflight.Now(); len(l.traces) == 0 {
		l.stopped = map[string]bool{}
	}
	l.traces = append(l.traces, t)
	delete(l.stopped, t.Target)
}

// precede reports whether c may follow from a loss. It notes a stop that does not.
func (l *losses) precede(c state.Trace) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.traces = slices.DeleteFunc(l.traces, func(t state.Trace) bool { return t.Expired(c.Began) })
	follows := slices.ContainsFunc(l.traces, c.Follows)
	if !follows && c.Verb == state.StopContainer && len(l.traces) > 0 {
		l.stopped[c.Target] = true
	}
	return follows
}

// allStopped reports whether each container has been asked to stop. With once, it will from now on.
func (l *losses) allStopped(ids []string, once bool) (all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all = !slices.ContainsFunc(ids, func(id string) bool { return !l.stopped[id] })
	for _, id := range ids {
		l.stopped[id] = l.stopped[id] || once
	}
	return all
}

// failAfterLoss fails a call with which the kubelet would go on from a lost one to a kill.
func (s *Server) failAfterLoss(c *call) error {
	if !c.changes || c.caller == state.Other && !s.unrecognised.Load() {
		return nil
	}
	t := cri.ParseTrace(c.verb, c.req)
	if t.Caller, t.Began = c.caller, inflight.Now(); !s.losses.precede(t) {
		return nil
	}
	if t.Verb == state.StopSandbox {
		// A client that may not be the kubelet may never ask.
		if running, err := s.runtime.Running(c.context(), t.Target); err != nil || s.losses.allStopped(running, c.caller == state.Other) {
			return err
		}
	}
	s.log.Warn("failed a call that follows a lost one", zap.String("method", string(c.verb)), zap.String("id", t.Target))
	return status.Error(codes.Unavailable, "cri-ledger: the connection was lost during this pod's hook or stop")
}
