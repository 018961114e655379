package shim

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// fanOutAtOnce bounds the containers of one sandbox that are stopped or removed at once.
	fanOutAtOnce = 32
	// fanOutWait is how long one of them may hold its place. The sandbox's own
	// call then meets whatever is stuck, and tells the caller.
	fanOutWait = 10 * time.Second
)

// teardown is a stop or a removal of r, by a client or by the reclaimer.
// forward makes the call itself.
type teardown func(ctx context.Context, p *state.Pod, r *state.Record, by state.Caller, forward func() error) error

func (s *Server) stopCall(c *call) (cri.Raw, error)   { return s.teardownCall(c, s.stop) }
func (s *Server) removeCall(c *call) (cri.Raw, error) { return s.teardownCall(c, s.remove) }

// teardownCall answers for a lost record itself: some runtimes fail a stop of
// an id that they do not know, and the kubelet would never get past that.
func (s *Server) teardownCall(c *call, do teardown) (reply cri.Raw, err error) {
	ctx := c.context()
	p, r := s.find(ctx, c.kind, cri.ScanID(c.req))
	if r == nil {
		return c.forward()
	}
	lost := func() bool {
		if s.cfg.Observe || ask(ctx, []func(context.Context) error{s.reread(p.UID, r)}) != nil {
			return false
		}
		_, now := s.ledger.Record(r.Kind, r.ID)
		return now == nil || now.Lost
	}
	err = do(ctx, p, r, c.caller, func() (err error) {
		if r.Lost && lost() {
			return nil
		}
		if reply, err = c.forward(); err != nil && !r.Lost && ctx.Err() == nil && cri.IsNotFound(err) && lost() {
			return nil
		}
		return err
	})
	return reply, err
}

func (s *Server) stop(ctx context.Context, p *state.Pod, r *state.Record, by state.Caller, forward func() error) error {
	var writeAhead bool
	if p = s.update(p.UID, func(p *state.Pod) { writeAhead = p.Stop(r.ID, by) }); p == nil {
		return forward()
	}
	defer s.update(p.UID, func(p *state.Pod) { p.Done(r.ID) })
	if writeAhead {
		s.ledger.Flush()
	}
	if r.Kind == state.Sandbox && s.stopsSerially(ctx) {
		s.fanOut(ctx, p, r, (*state.Record).Runs, s.runtime.Stop)
	}
	return forward()
}

func (s *Server) remove(ctx context.Context, p *state.Pod, r *state.Record, by state.Caller, forward func() error) error {
	// This is the last chance to learn an exit code.
	s.refresh(ctx, p, func(o *state.Record) bool { return o.Under(r.ID) && o.Kind == state.Container && unfinished(o) })
	var writeAhead bool
	if p = s.update(p.UID, func(p *state.Pod) { writeAhead = p.Remove(r.ID, by) }); p == nil {
		return forward()
	}
	if writeAhead {
		s.ledger.Flush()
	}
	if r.Kind == state.Sandbox {
		// Removing a container kills it, which must not cut short a runtime's own graceful stop.
		kills := s.stopsSerially(ctx)
		s.fanOut(ctx, p, r, func(o *state.Record) bool { return !o.Lost && (kills || !o.Runs()) }, s.runtime.Remove)
	}
	err := forward()
	s.update(p.UID, func(p *state.Pod) { p.Removed(r.ID, err == nil) })
	return err
}

func (s *Server) stopsSerially(ctx context.Context) bool {
	traits, err := s.knownTraits(ctx) // a runtime that does not answer fails the call itself
	return err == nil && traits.StopsSerially
}

// fanOut does to a sandbox's chosen containers in parallel what the runtime
// would do one by one. Errors are left for the sandbox's own call to find.
func (s *Server) fanOut(ctx context.Context, p *state.Pod, sandbox *state.Record,
	chosen func(*state.Record) bool, do func(context.Context, state.Kind, string) error,
) {
	var ids []string
	for r := range p.All {
		if r.SandboxID == sandbox.ID && chosen(r) {
			ids = append(ids, r.ID)
		}
	}
	if len(ids) < 2 || s.cfg.Observe {
		return
	}
	var group errgroup.Group
	group.SetLimit(fanOutAtOnce)
	for _, id := range ids {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, fanOutWait)
			defer cancel()
			return do(ctx, state.Container, id)
		})
	}
	_ = group.Wait()
}
