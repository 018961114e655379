package driver

import (
	"context"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

// attendPoll is how soon a pull or a hook is found to be in vain.
const attendPoll = 250 * time.Millisecond

// Await makes a call to the runtime, or waits for one that has been made.
type Await func(context.Context) (cri.Raw, error)

// Begin is Attend for a call that the runtime does not have yet.
func (d *Driver) Begin(caller context.Context, c state.LongCall, flight *inflight.Call, await Await) (cri.Raw, error) {
	unsent := state.InVain{LongCall: c}
	if !d.isInVain(unsent) {
		return d.Attend(caller, c, flight, func(ctx context.Context) (cri.Raw, error) {
			d.awaitTurn(ctx, c)
			return await(ctx)
		})
	}
	if _, effects := d.Step(c.UID, unsent); effects.Refusal != nil {
		clock.Sleep(caller, state.PullPace)
		return nil, cri.RefusedError(effects.Refusal.Message)
	}
	return await(caller)
}

// Attend returns the runtime's reply, or the proxy's as soon as the call is in vain. The runtime may then go on with it.
func (d *Driver) Attend(caller context.Context, c state.LongCall, flight *inflight.Call, await Await) (cri.Raw, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer context.AfterFunc(caller, cancel)()
	var (
		reply cri.Raw
		err   error
	)
	over := make(chan struct{})
	go func() {
		defer cancel()
		if reply, err = await(ctx); err == nil {
			d.detached.supersede(c)
		}
		close(over)
	}()
	effects := d.awaitInVain(ctx, state.InVain{LongCall: c, Sent: true})
	if effects.Refusal == nil {
		<-over
		return reply, err
	}

	if !d.detached.admit(c, cancel) {
		cancel()
	} else {
		end := flight.Detach(c.TimeLimit())
		go func() { d.watch(ctx, c); cancel(); <-over; end() }()
	}
	if effects.Excused {
		return cri.Raw{}, nil
	}
	return nil, cri.RefusedError(effects.Refusal.Message)
}

// GoOn waits for a call that an earlier process has detached from its caller.
func (d *Driver) GoOn(ctx context.Context, c state.LongCall, await func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if d.detached.admit(c, cancel) {
		go func() { d.watch(ctx, c); cancel() }()
		await(ctx)
	}
}

// watch returns when a detached call is over, or is to be cancelled.
func (d *Driver) watch(ctx context.Context, c state.LongCall) {
	defer d.detached.remove(c)
	look := func() state.Observation {
		look, done := d.Look()
		defer done()
		return look(c.UID)
	}
	for began := time.Now(); clock.Sleep(ctx, time.Second); {
		if limit := c.TimeLimit(); limit > 0 && time.Since(began) >= limit || c.HasLostItsKubelet(look()) {
			return
		}
	}
}

// awaitInVain has no effects if ctx ends first.
func (d *Driver) awaitInVain(ctx context.Context, c state.InVain) (effects state.Effects) {
	for clock.Sleep(ctx, attendPoll) {
		if d.isInVain(c) {
			_, effects = d.Step(c.UID, c)
			break
		}
	}
	return effects
}

func (d *Driver) isInVain(c state.InVain) bool {
	p := d.Ledger.Pod(c.UID)
	return p != nil && p.IsInVain(c, time.Now())
}

// awaitTurn holds a pull behind one of the same image that goes on, as the kubelet would have if it
// pulls one at a time. A runtime that does not share the work would fetch the whole image again.
func (d *Driver) awaitTurn(ctx context.Context, c state.LongCall) {
	if !d.detached.has(c) {
		return
	}
	traits, err := d.Traits(ctx)
	if k := kubelet.FindSettings("/"); err != nil || traits.SharesPulls || k == nil || !k.SerialPulls {
		return
	}
	for d.detached.has(c) && ctx.Err() == nil {
		clock.Sleep(ctx, attendPoll)
	}
}
