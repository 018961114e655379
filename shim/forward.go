package shim

import (
	"context"
	"regexp"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

// onlyReads matches the methods that may be repeated. Exec, Attach and PortForward only return a URL.
var onlyReads = regexp.MustCompile(`^(List.*|.*Status|.*Stats|.*Info|Version|RuntimeConfig|Exec|Attach|PortForward)$`)

// forward sends a unary call on. If it is the kubelet's and changes something, it gets
// a trace, and an exchange that outlives the process. about is what the ledger knows of it.
func (s *Server) forward(ctx context.Context, c *call, about *state.Call) (cri.Raw, state.Outcome, error) {
	c.flight.Unsent.Store(false)
	if !c.changes || c.caller == state.Other && !s.observer.Unrecognised.Load() && c.conn == nil {
		return c.Forward(ctx, c.req)
	}
	t := inflight.Trace{Trace: cri.ParseTrace(c.verb(), c.req), Outline: calls.Outline(&c.flight), UID: c.uid, Call: about, Long: c.long}
	t.Caller, t.Began = c.caller, inflight.Now()
	if deadline, bounded := c.context().Deadline(); bounded {
		t.Deadline = t.Began.Add(time.Until(deadline))
	}
	if c.conn == nil {
		_ = c.flight.Keep(ctx, t, nil, nil) // only a call with a client is handed on
		return c.Forward(ctx, c.req)
	}
	exchange, err := cri.OpenExchange(ctx, s.runtimePath, c.Method, c.req)
	// Like a kubelet's own, the shared connection goes on working when the socket's file is gone.
	if err == nil || ctx.Err() == nil && s.conn.GetState() == connectivity.Ready {
		err = c.flight.Keep(ctx, t, c.conn, exchange)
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
	if err != nil && s.calls.Table.Released() {
		return inflight.ErrReleased
	}
	return err
}

// lost takes in a call that the kubelet may have seen fail with an earlier process.
func (s *Server) lost(t state.Trace) {
	s.lossMu.Lock()
	defer s.lossMu.Unlock()
	s.losses.Add(t, inflight.Now())
}

// failAfterLoss fails a call with which the kubelet would go on from a lost one to a kill.
func (s *Server) failAfterLoss(c *call) error {
	if !c.changes || c.caller == state.Other && !s.observer.Unrecognised.Load() {
		return nil
	}
	t := cri.ParseTrace(c.verb(), c.req)
	t.Caller, t.Began = c.caller, inflight.Now()
	s.lossMu.Lock()
	fails := s.losses.Fails(t)
	s.lossMu.Unlock()
	if fails == state.No {
		return nil
	}
	if fails == state.Maybe {
		running, err := s.observer.Runtime.Running(c.context(), t.Target)
		s.lossMu.Lock()
		defer s.lossMu.Unlock()
		if err != nil || !s.losses.Kills(t, running) {
			return err
		}
	}
	s.log.Warn("failed a call that follows a lost one", zap.String("method", c.flight.Method), zap.String("id", t.Target))
	return status.Error(codes.Unavailable, "cri-ledger: the connection was lost during this pod's hook or stop")
}
