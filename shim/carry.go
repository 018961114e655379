package shim

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// startWait bounds a start once its caller has left, if that gave it no earlier deadline.
	startWait = 4 * time.Minute
	// undoWait is how long the runtime may take to undo a start whose connection has closed.
	undoWait = 10 * time.Second
	// repeatWait bounds a call that CRI-O would leave waiting for its name. By its next try the kubelet has listed what was made.
	repeatWait = 10 * time.Second
)

// admit fails a call that follows from a cut one, and traces a stop or a hook until end.
func (s *Server) admit(c *call) (end func(), err error) {
	t, matters := cri.ParseTrace(c.verb, c.req)
	t.Caller, t.Began = c.caller, inflight.Now()
	switch {
	case !matters:
	case t.Verb == state.RunSandbox || t.Verb == state.StartContainer:
		c.start = &t
	case t.Verb == state.CreateContainer:
		c.start, err = &t, s.refuseAfterCut(c.context(), t)
	case c.caller != state.Other || s.unrecognised.Load(): // only a kubelet answers a failed stop with a kill
		if err = s.refuseAfterCut(c.context(), t); err == nil && t.Verb != state.StopSandbox {
			from := c.origin()
			if p, _ := s.ledger.Record(state.Container, t.Target); t.Verb == state.StopContainer || p != nil && p.HooksArePreStop(t.Target) {
				from.Request = c.req
			}
			entry, _ := s.trace(from, t)
			return entry.End, nil
		}
	}
	return func() {}, err
}

func (s *Server) refuseAfterCut(ctx context.Context, c state.Trace) error {
	traces := s.journal.Traces(c.Began)
	if !slices.ContainsFunc(traces, func(t state.Trace) bool { return t.Concerns(c) }) {
		return nil
	}
	containers, err := s.runtime.Containers(ctx)
	if err != nil {
		return err
	}
	why, once := state.AfterCut(c, traces, containers)
	if why == "" {
		return nil
	}
	if once {
		c.Refused, c.Cut = true, inflight.Now()
		entry, traced := s.trace(inflight.Origin{}, c)
		if entry.Leave(); !traced {
			return nil // nothing would end the refusals
		}
	}
	s.log.Info("put off a call", zap.String("method", string(c.Verb)), zap.String("id", c.Target), zap.String("detail", why))
	return status.Error(codes.Unavailable, "cri-ledger: try again, as "+why)
}

func (c *call) origin() inflight.Origin {
	if socket := peerOf(c.context()).kept; socket != 0 {
		return inflight.Origin{Socket: socket, Stream: inflight.StreamOf(c.context())}
	}
	return inflight.Origin{}
}

func (s *Server) trace(from inflight.Origin, t state.Trace) (_ inflight.Entry, traced bool) {
	entry, err := s.journal.BeginFrom(from, t)
	if err != nil {
		s.logUntraced.Do(func() { s.log.Error("calls leave no trace, so a crash could cut a grace period short", zap.Error(err)) })
	}
	return entry, err == nil
}

// forward sends a unary call on. A start is carried through, whatever becomes of its caller.
func (s *Server) forward(c *call) (cri.Raw, state.Outcome, error) {
	ctx := c.context()
	s.markSent(c)
	if c.start == nil || ctx.Err() != nil {
		return c.Forward(ctx, c.req)
	}
	t := *c.start
	t.Began, t.Timeout = inflight.Now(), startWait
	if deadline, ok := ctx.Deadline(); ok {
		t.Timeout = time.Until(deadline)
	}
	if c.postStart {
		c.Runtime = c.Runtime.Unkept()
	} else if !s.cfg.Observe {
		var cancel func()
		ctx, cancel = detach(ctx)
		defer cancel()
	}
	repeats := func(earlier state.Trace) bool { return earlier.RepeatedBy(t) && earlier.Attempt == t.Attempt }
	if t.Verb != state.StartContainer && slices.ContainsFunc(s.journal.Traces(t.Began), repeats) {
		if traits, err := s.knownTraits(ctx); err == nil && traits.AwaitsName {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, repeatWait)
			defer cancel()
		}
	}
	if t.Verb != state.RunSandbox && (c.postStart || s.cfg.Keep == nil) {
		t.Timeout = undoWait
	}
	entry, _ := s.trace(c.origin(), t)
	reply, outcome, err := c.Forward(ctx, c.req)
	if outcome == state.Done && c.context().Err() != nil {
		entry.Leave()
	} else {
		entry.End()
	}
	return reply, outcome, err
}

// detach returns a context that has the caller's deadline, and does not end when the caller leaves.
func detach(caller context.Context) (context.Context, func()) {
	if deadline, ok := caller.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(caller), deadline)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	stop := context.AfterFunc(caller, func() { sleep(ctx, startWait); cancel() })
	return ctx, func() { stop(); cancel() }
}

// catchUp tells the ledger if calls were forwarded without it.
func (s *Server) catchUp(traces []state.Trace) {
	was, done := s.journal.Unwatched()
	if !was {
		return
	}
	var unwatched state.Unwatched
	for _, t := range traces {
		if t.Verb == state.StopContainer && !t.Refused {
			unwatched.Stopping = append(unwatched.Stopping, t.Target)
		}
	}
	for _, p := range s.ledger.Pods() {
		if !p.IsHistory() {
			s.step(p.UID(), unwatched)
		}
	}
	s.ledger.Flush()
	done()
}
