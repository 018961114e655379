// Package driver takes each call that changes something through the ledger,
// whether it is a client's or the proxy's own: step, sync, forward, step.
package driver

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// fanOutAtOnce bounds the containers of one sandbox that are stopped or removed at once.
	fanOutAtOnce = 32
	// FanOutWait is how long one of them may hold its place. The sandbox's own
	// call then meets whatever is stuck, and tells the caller.
	FanOutWait = 10 * time.Second
	// self is the proxy as the client of its own stops and removals.
	self = "cri-ledger"
)

// Driver is safe for concurrent use.
type Driver struct {
	*observe.Observer
	Calls *calls.Monitor

	lastCall atomic.Uint64
	detached detachedCalls
}

// Forward makes the call to the runtime.
type Forward func(context.Context, state.Call) (state.CallEnded, error)

// Drive returns the error for the call's client, whose context ctx is.
func (d *Driver) Drive(ctx context.Context, p *state.Pod, c state.Call, forward Forward) error {
	c.ID = d.lastCall.Add(1)
	if p.Admit(c).Wait {
		bounded, cancel := context.WithTimeout(ctx, state.CarriedWait)
		p = cmp.Or(d.await(bounded, p.UID(), c, func(a state.Admission) bool { return !a.Wait }), p)
		cancel()
	}
	target, _ := p.Record(c.Target)
	if target.Kind == state.Sandbox && c.Verb != state.CreateContainer || c.Verb == state.StartContainer {
		if traits, err := d.Traits(ctx); err == nil { // a runtime that does not answer fails the call itself
			c.Serial, c.UndoFails = traits.StopsSerially, traits.UndoFails
		}
	}
	c.Answered = d.Reread(ctx, observe.Patiently, p.UID(), p.Admit(c).Ask...) == nil

	_, effects := d.Step(p.UID(), state.CallBegan{Call: c})
	if effects.Refusal != nil {
		return cri.RefusedError(effects.Refusal.Message)
	}
	c.Carried = effects.Carry && ctx.Err() == nil
	unanswered := d.fanOut(ctx, c.Verb, effects.FanOut)
	return d.finish(ctx, p.UID(), c, target, func(ctx context.Context, c state.Call) (state.CallEnded, error) {
		ended, err := forward(ctx, c)
		ended.FanOutUnanswered = unanswered
		return ended, err
	})
}

// Resume tells the ledger of a call that an earlier process has forwarded, and returns the rest of Drive.
func (d *Driver) Resume(uid string, c state.Call) (finish func(context.Context, Forward) error) {
	c.ID = d.lastCall.Add(1)
	var target state.Record
	if p, _ := d.Step(uid, state.CallResumed{Call: c}); p != nil {
		target, _ = p.Record(c.Target)
	}
	return func(ctx context.Context, forward Forward) error { return d.finish(ctx, uid, c, target, forward) }
}

func (d *Driver) finish(caller context.Context, uid string, c state.Call, target state.Record, forward Forward) error {
	ctx := caller
	if c.Carried {
		var cancel func()
		ctx, cancel = d.carry(caller, uid, c)
		defer cancel()
	}
	ended, err := forward(ctx, c)
	if errors.Is(err, inflight.ErrReleased) {
		return err
	}
	ended.ID, ended.Unheard = c.ID, hasLeft(caller)
	p, effects := d.Step(uid, ended)
	if effects.LinkLog {
		d.LinkLog(p, c.Target)
	}
	_ = d.Reread(caller, observe.Briefly, uid, effects.Ask...) // or else the next list asks again
	var after state.Record
	if p := d.Ledger.Pod(uid); p != nil {
		after, _ = p.Record(c.Target)
	}
	if d.Ledger.Policy.Excuses(c, cri.FailureOf(err), target, after) {
		return nil
	}
	return err
}

// fanOut reports whether a call went unanswered. Errors are left for the sandbox's own call to find.
func (d *Driver) fanOut(ctx context.Context, verb state.Verb, containers []string) bool {
	var (
		group      errgroup.Group
		unanswered atomic.Bool
	)
	group.SetLimit(fanOutAtOnce)
	for _, id := range containers {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, FanOutWait)
			defer cancel()
			outcome, err := d.Runtime.TearDown(ctx, verb, state.Container, id)
			unanswered.CompareAndSwap(false, outcome != state.Done && outcome != state.Rejected)
			return err
		})
	}
	_ = group.Wait()
	return unanswered.Load()
}

// TearDown is Drive for the proxy's own stop or removal of r.
func (d *Driver) TearDown(ctx context.Context, p *state.Pod, c state.Call, r state.Record) error {
	c.Target, c.Client = r.ID, self
	return d.Drive(ctx, p, c, func(ctx context.Context, _ state.Call) (ended state.CallEnded, err error) {
		call := &inflight.Call{Method: string(c.Verb) + cri.Noun(r.Kind), Client: self, Request: cri.IDRequest(r.ID), Began: time.Now()}
		d.Calls.Table.Begin(call)
		ended.Outcome, err = d.Runtime.TearDown(ctx, c.Verb, r.Kind, r.ID)
		call.End()
		d.Calls.Ended(call, err)
		return ended, err
	})
}
