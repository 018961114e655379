package shim

import (
	"context"
	"os"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

// drive serves a call that changes something. If p is nil the call is only forwarded.
func (s *Server) drive(c *call, p *state.Pod, about state.Call, made cri.Made) (reply cri.Raw, err error) {
	if p == nil {
		return s.relay(c)
	}
	c.uid, about.Caller, about.Client = p.UID(), c.caller, c.flight.Client
	err = s.driver.Drive(c.context(), p, about, func(ctx context.Context, about state.Call) (ended state.CallEnded, err error) {
		reply, ended.Outcome, err = s.forward(ctx, c, &about)
		if id := cri.ScanID(reply); made != nil && id != "" {
			ended.Made = new(made(id))
			ended.Made.SandboxID = about.Target
		}
		return ended, err
	})
	return reply, err
}

func (s *Server) runSandbox(c *call) (cri.Raw, error) {
	s.reconciler.Turns.Yield()
	about, made, err := cri.ParseRun(c.req)
	if err != nil || !s.observer.Track(about.Pod.UID) {
		return s.relay(c)
	}
	return s.drive(c, s.ledger.Pod(about.Pod.UID), about, made)
}

func (s *Server) createContainer(c *call) (cri.Raw, error) {
	about, made, err := cri.ParseCreate(c.req)
	if err != nil {
		return s.relay(c)
	}
	p, sandbox := s.observer.Find(c.context(), about.Verb, state.Sandbox, about.Target)
	about.Target = sandbox.ID
	return s.drive(c, p, about, made)
}

// byID serves the calls whose request is an id: starts, stops and removals.
func (s *Server) byID(verb state.Verb) func(*call) (cri.Raw, error) {
	return func(c *call) (cri.Raw, error) {
		p, r := s.observer.Find(c.context(), verb, c.kind, cri.ScanID(c.req))
		about := state.Call{Verb: verb, Target: r.ID}
		if verb == state.Remove && !r.Lost() {
			_, err := os.Lstat(r.LogPath)
			about.LogKept = err == nil
		}
		return s.drive(c, p, about, nil)
	}
}
