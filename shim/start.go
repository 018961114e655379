package shim

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

// startLingers is how long a start stays in flight after its caller has left. The
// runtime may still be at it, and meanwhile shows the container as only created.
const startLingers = 10 * time.Second

// guard asks the ledger whether a call may go on, with the pod's directory
// and sources as they are now.
func (s *Server) guard(c *call, uid string, rule func(*state.Pod, state.Call) *state.Refusal) error {
	var refusal *state.Refusal
	s.survey(uid, func(p *state.Pod) { refusal = rule(p, state.Call{Caller: c.caller, Observe: s.cfg.Observe}) })
	if refusal == nil {
		return nil
	}
	if refusal.ByAPI && s.api != nil {
		s.api.Refresh()
	}
	s.ledger.FlushExits()
	return status.Error(codes.FailedPrecondition, refusal.Message)
}

// made asks for the status of what a call has just made, even if its caller
// has left. If that fails, the next list brings the record.
func (s *Server) made(c *call, kind state.Kind, reply cri.Raw) (cri.Status, bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.context()), askWait)
	defer cancel()
	made, err := s.runtime.Status(ctx, kind, cri.ScanID(reply))
	return made, err == nil
}

func (s *Server) runSandbox(c *call) (cri.Raw, error) {
	req, err := cri.ParseRun(c.req)
	if err != nil || !s.track(req.UID) {
		return c.forward()
	}
	if p := s.ledger.Pod(req.UID); p != nil {
		s.refresh(c.context(), p, unfinished) // the last list may be a second old
	}
	if err := s.guard(c, req.UID, func(p *state.Pod, by state.Call) *state.Refusal { return p.RunSandbox(by, req) }); err != nil {
		return nil, err
	}
	reply, err := c.forward()
	var sandbox cri.Status
	ok := err == nil
	if ok {
		sandbox, ok = s.made(c, state.Sandbox, reply)
	}
	s.update(req.UID, func(p *state.Pod) {
		if p.SandboxRan(); ok {
			p.Made(sandbox.Record)
		}
	})
	return reply, err
}

func (s *Server) createContainer(c *call) (cri.Raw, error) {
	sandboxID, name, err := cri.ParseCreate(c.req)
	if err != nil {
		return c.forward()
	}
	p, sandbox := s.find(c.context(), state.Sandbox, sandboxID)
	if sandbox == nil {
		return c.forward()
	}
	if err := s.guard(c, p.UID, func(p *state.Pod, by state.Call) *state.Refusal { return p.CreateContainer(by, sandbox.ID, name) }); err != nil {
		return nil, err
	}
	reply, err := c.forward()
	if err != nil {
		return nil, err
	}
	if container, ok := s.made(c, state.Container, reply); ok {
		container.SandboxID = sandbox.ID
		s.update(p.UID, func(p *state.Pod) { p.Made(container.Record) })
	}
	return reply, nil
}

func (s *Server) startContainer(c *call) (cri.Raw, error) {
	p, r := s.find(c.context(), state.Container, cri.ScanID(c.req))
	if r == nil {
		return c.forward()
	}
	if err := s.guard(c, p.UID, func(p *state.Pod, by state.Call) *state.Refusal { return p.StartContainer(by, r.ID) }); err != nil {
		return nil, err
	}
	s.ledger.Flush() // the intent is on disk before the container can run
	reply, err := c.forward()
	done := func() *state.Pod { return s.update(p.UID, func(p *state.Pod) { p.Done(r.ID) }) }
	if err != nil && c.context().Err() != nil {
		time.AfterFunc(startLingers, func() { done() })
	} else if now := done(); now != nil && err != nil {
		// Until the runtime says that it did not start, it counts as started.
		s.refresh(context.WithoutCancel(c.context()), now, func(o *state.Record) bool { return o.ID == r.ID })
	}
	return reply, err
}
