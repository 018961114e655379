package observe

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	relistPeriod = time.Second
	// relistSlack lets a kubelet, which lists a second after its last list ended, come first.
	relistSlack = 200 * time.Millisecond
	// relistWait bounds a relist on a runtime that hangs.
	relistWait = 10 * time.Second
)

// KeepListing lists the runtime's records each second in which no client has.
func (o *Observer) KeepListing(ctx context.Context) {
	for {
		wait := relistPeriod + relistSlack
		for _, kind := range []state.Kind{state.Sandbox, state.Container} {
			if at := o.listedAt[kind].Load(); at != nil && time.Since(*at) < relistPeriod+relistSlack {
				wait = min(wait, relistPeriod+relistSlack-time.Since(*at))
				continue
			}
			wait = min(wait, relistPeriod)
			bounded, cancel := context.WithTimeout(ctx, relistWait)
			err := o.Relist(bounded, Briefly, kind, cri.Filter{})
			cancel()
			if errors.Is(err, errStatusUnread) {
				err = nil // the list was answered, and the next one asks again
			}
			if ctx.Err() == nil {
				o.runtimeAnswered(err)
			}
		}
		if !clock.Sleep(ctx, wait) {
			return
		}
	}
}

// KeepProbing is KeepListing for a proxy that only forwards.
func (o *Observer) KeepProbing(ctx context.Context) {
	for pause := time.Duration(0); clock.Sleep(ctx, pause); pause = relistPeriod {
		o.Unrecognised.Store(o.Kubelet.Look().State == state.KubeletUnknown)
		if _, err := o.learnTraits(ctx, relistWait); ctx.Err() == nil {
			o.runtimeAnswered(err)
		}
	}
}

func (o *Observer) runtimeAnswered(err error) {
	if was := o.RuntimeFault.Get(); err != nil && (was == nil || errors.Is(was, errNotAsked)) {
		o.log.Warn("the runtime does not answer: calls fail until it does", zap.Error(err))
	}
	o.RuntimeFault.Set(err)
}

// Traits returns those of the runtime, and asks only if they are not known.
func (o *Observer) Traits(ctx context.Context) (*cri.Traits, error) {
	if traits := o.traits.Load(); traits != nil {
		return traits, nil
	}
	return o.learnTraits(ctx, Briefly)
}

func (o *Observer) learnTraits(ctx context.Context, wait time.Duration) (*cri.Traits, error) {
	ctx, cancel := within(ctx, wait)
	defer cancel()
	traits, err := o.Runtime.Traits(ctx)
	if err == nil {
		o.traits.Store(traits)
	}
	return traits, err
}

// KeepListening asks each runtime process what it is, and listens to its events
// where they are broadcast. They only make learning quicker.
func (o *Observer) KeepListening(ctx context.Context, conn *grpc.ClientConn) {
	for pause := time.Duration(0); clock.Sleep(ctx, pause); pause = 200 * time.Millisecond {
		traits, err := o.learnTraits(ctx, Patiently)
		if err != nil {
			continue
		}
		o.log.Info("connected to the runtime", zap.String("name", traits.Name), zap.String("version", traits.Version))
		for traits.Broadcasts && conn.GetState() == connectivity.Ready {
			err := o.Runtime.Events(ctx, o.TakeEvent)
			if errors.Is(err, io.EOF) || status.Code(err) == codes.Unimplemented || status.Code(err) == codes.Unavailable || !clock.Sleep(ctx, relistPeriod) {
				break
			}
		}
		conn.WaitForStateChange(ctx, connectivity.Ready)
	}
}

// TakeEvent never waits, so that the stream cannot back up. An event may be
// old, so only an exit is believed, and only of a record that is still there.
func (o *Observer) TakeEvent(event cri.Raw) {
	for _, heard := range cri.ScanEvent(event) {
		if p, r := o.Ledger.Record(state.Container, heard.ID); p != nil && !r.Lost() && r.State != state.Exited {
			o.Overhear(p.UID(), r, heard)
		}
	}
}
