package shim

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/resume"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// fanOutAtOnce bounds the containers of one sandbox that are stopped or removed at once.
	fanOutAtOnce = 32
	// fanOutWait is how long one of them may hold its place. The sandbox's own
	// call then meets whatever is stuck, and tells the caller.
	fanOutWait = 10 * time.Second
)

// step is the proxy's one way to change a pod. It returns nil if there is no such
// pod. It carries out the effects that need no call, and waits for the disk if what
// comes next must. What a reply must wait for is left owed, for FlushOwed.
func (s *Server) step(uid string, in state.Input) (*state.Pod, state.Effects) {
	p, effects := s.ledger.Step(uid, func() state.Observation {
		observe, done := s.look()
		defer done()
		return observe(uid)
	}, in)
	for _, r := range effects.Exits {
		s.announceExit(p, r)
	}
	for _, e := range effects.Decisions {
		s.announce(p, e)
	}
	for _, in := range effects.Incidents {
		s.announceIncident(p, in)
	}
	if effects.Reclaim {
		s.reclaimer.Add(p)
	}
	if effects.Sync == state.BeforeForwarding {
		s.ledger.Flush()
	}
	return p, effects
}

// drive serves every call that changes something: step, sync, forward, step.
func (s *Server) drive(ctx context.Context, p *state.Pod, c state.Call, forward func(state.Call) (state.CallEnded, error)) error {
	c.ID, c.Observe = s.lastCall.Add(1), s.cfg.Observe
	if target, _ := p.Record(c.Target); target.Kind == state.Sandbox && c.Verb != state.CreateContainer || c.Verb == state.StartContainer {
		if traits, err := s.knownTraits(ctx); err == nil { // a runtime that does not answer fails the call itself
			c.Serial, c.UndoFails = traits.StopsSerially, traits.UndoFails
		}
	}
	c.Answered = s.reread(ctx, patiently, p.UID(), p.Questions(c)...) == nil

	_, effects := s.step(p.UID(), state.CallBegan{Call: c})
	if refusal := effects.Refusal; refusal != nil {
		if refusal.ByAPI && s.api != nil {
			s.api.Refresh()
		}
		return status.Error(codes.FailedPrecondition, refusal.Message)
	}
	answered := s.fanOut(ctx, c.Verb, effects.FanOut)
	c.Carried = effects.Carry
	ended, err := forward(c)
	if errors.Is(err, resume.ErrReleased) {
		return err
	}
	if !answered && ended.Outcome == state.Rejected {
		ended.Outcome = state.NoAnswer
	}
	s.endDriven(ctx, p.UID(), c, ended)
	return err
}

// endDriven tells the ledger how a call ended. ctx is its caller's.
func (s *Server) endDriven(ctx context.Context, uid string, c state.Call, ended state.CallEnded) {
	ended.ID, ended.Unheard = c.ID, hasLeft(ctx)
	p, effects := s.step(uid, ended)
	if p != nil && c.Carried && ended.Unheard && ended.Outcome == state.Done {
		s.linkLog(p, c.Target)
	}
	_ = s.reread(ctx, briefly, uid, effects.Ask...) // or else the next list asks again
}

// fanOut reports whether the runtime answered every call. Errors are left for the sandbox's own call to find.
func (s *Server) fanOut(ctx context.Context, verb state.Verb, containers []string) bool {
	var (
		group  errgroup.Group
		silent atomic.Bool
	)
	group.SetLimit(fanOutAtOnce)
	for _, id := range containers {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, fanOutWait)
			defer cancel()
			outcome, err := s.runtime.TearDown(ctx, verb, state.Container, id)
			silent.CompareAndSwap(false, outcome != state.Done && outcome != state.Rejected)
			return err
		})
	}
	_ = group.Wait()
	return !silent.Load()
}

// driveCall is drive for a client's call. If p is nil the call is only forwarded.
func (s *Server) driveCall(c *call, p *state.Pod, about state.Call, made cri.Made) (reply cri.Raw, err error) {
	if p == nil {
		return s.relay(c)
	}
	c.uid, about.Caller, about.Client = p.UID(), c.caller, c.tracked.Client
	err = s.drive(c.context(), p, about, func(about state.Call) (ended state.CallEnded, err error) {
		ctx := c.context()
		if about.Carried && ctx.Err() == nil {
			var cancel func()
			ctx, cancel = s.carry(ctx, c.uid, about.Target)
			defer cancel()
		}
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
	defer s.addresses.Turns.Making()()
	about, made, err := cri.ParseRun(c.req)
	if err != nil || !s.track(about.Pod.UID) {
		return s.relay(c)
	}
	return s.driveCall(c, s.ledger.Pod(about.Pod.UID), about, made)
}

func (s *Server) createContainer(c *call) (cri.Raw, error) {
	about, made, err := cri.ParseCreate(c.req)
	if err != nil {
		return s.relay(c)
	}
	p, sandbox := s.find(c.context(), about.Verb, state.Sandbox, about.Target)
	about.Target = sandbox.ID
	return s.driveCall(c, s.awaitCarried(c.context(), p, about.Name), about, made)
}

// byID serves the calls whose request is an id: starts, stops and removals.
func (s *Server) byID(verb state.Verb) func(*call) (cri.Raw, error) {
	return func(c *call) (cri.Raw, error) {
		p, r := s.find(c.context(), verb, c.kind, cri.ScanID(c.req))
		about := state.Call{Verb: verb, Target: r.ID}
		if verb == state.Remove && !r.Lost() {
			_, err := os.Lstat(r.LogPath)
			about.LogKept = err == nil
		}
		reply, err := s.driveCall(c, p, about, nil)
		if err != nil && p != nil && s.excuses(verb, r, err) {
			return nil, nil
		}
		return reply, err
	}
}

// excuses reports whether a client is told that its failed call has succeeded.
func (s *Server) excuses(verb state.Verb, r state.Record, err error) bool {
	return (verb == state.Stop || verb == state.Remove) && !s.cfg.Observe && s.alreadyGone(r, err)
}

// alreadyGone reports whether a stop or removal failed only because the runtime has
// lost the record. Some runtimes do that, and the kubelet would never get past it.
func (s *Server) alreadyGone(r state.Record, err error) bool {
	p, now := s.ledger.Record(r.Kind, r.ID)
	return (p == nil || now.Lost()) && (cri.IsNotFound(err) || r.Lost() && status.Code(err) == codes.Unknown)
}

// tearDown is the reclaimer's way into the driver.
func (s *Server) tearDown(ctx context.Context, p *state.Pod, verb state.Verb, r state.Record) error {
	task, _ := p.Task()
	return s.driveOwn(ctx, p, state.Call{Verb: verb, Task: &task}, r)
}

// driveOwn is drive for the proxy's own stop or removal of r.
func (s *Server) driveOwn(ctx context.Context, p *state.Pod, c state.Call, r state.Record) error {
	c.Target, c.Client = r.ID, self
	err := s.drive(ctx, p, c, func(state.Call) (ended state.CallEnded, err error) {
		tracked := calls.Own(self, c.Verb, r)
		s.calls.Begin(tracked)
		defer func() { s.endCall(tracked, err) }()
		ended.Outcome, err = s.runtime.TearDown(ctx, c.Verb, r.Kind, r.ID)
		return ended, err
	})
	if err != nil && s.alreadyGone(r, err) {
		return nil
	}
	return err
}

// track reports whether the pod has, or has been given, a record.
func (s *Server) track(uid string) bool {
	err := s.ledger.Track(uid)
	if err != nil && uid != "" {
		s.logUntracked.Do(func() {
			s.metrics.decision(state.EventEvicted).Inc()
			s.log.Warn("a pod is forwarded with no protection", zap.Error(err))
		})
	}
	return err == nil
}
