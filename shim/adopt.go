package shim

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/driver"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

// adopt takes up the calls that an earlier server had in flight. The ledger knows of each when it returns.
func (s *Server) adopt(sockets []*os.File) {
	var unwatched state.Unwatched
	for _, a := range s.calls.Table.Adopt(sockets, s.lost) {
		if a.Trace.Detached {
			go func() {
				defer a.End()
				s.driver.GoOn(a.Context, *a.Trace.Long, func(ctx context.Context) { _, _, _ = a.Await(ctx) })
			}()
			continue
		}
		if a.Trace.Verb == state.StopContainer {
			unwatched.Stopping = append(unwatched.Stopping, a.Trace.Target)
		}
		finish := func(ctx context.Context, forward driver.Forward) error {
			_, err := forward(ctx, state.Call{})
			return err
		}
		if a.Trace.Call != nil && !s.cfg.ForwardOnly && s.observer.Track(a.Trace.UID) {
			finish = s.driver.Resume(a.Trace.UID, *a.Trace.Call)
		}
		go s.finishAdopted(a, finish)
	}
	if s.cfg.ForwardOnly {
		_ = s.calls.Table.Journal.MarkUnwatched() // the first trace reports a failure
	} else {
		s.catchUp(unwatched)
	}
}

// finishAdopted is the second half of serve.
func (s *Server) finishAdopted(a *inflight.Adopted, finish func(context.Context, driver.Forward) error) {
	var reply cri.Raw
	err := finish(a.Context, func(ctx context.Context, about state.Call) (ended state.CallEnded, err error) {
		if long := a.Trace.Long; long == nil {
			reply, ended.Outcome, err = a.Await(ctx)
		} else {
			reply, err = s.driver.Attend(ctx, *long, a.Call, func(ctx context.Context) (cri.Raw, error) {
				reply, _, err := a.Await(ctx)
				return reply, err
			})
		}
		if s.calls.Table.Released() {
			return ended, inflight.ErrReleased
		}
		if about.Verb != "" && ended.Outcome == state.Done { // the trace has too little of the request to make a record from
			kind := state.Container
			if strings.HasSuffix(a.Method, cri.Noun(state.Sandbox)) {
				kind = state.Sandbox
			}
			s.observer.Find(context.WithoutCancel(ctx), about.Verb, kind, cri.ScanID(reply))
		}
		return ended, err
	})
	if errors.Is(err, inflight.ErrReleased) {
		return
	}
	s.ledger.FlushOwed(a.Trace.UID)
	if a.Answer(reply, err); !errors.Is(err, cri.ErrUnsent) { // the kubelet makes such a call again
		s.calls.Ended(a.Call, err)
	}
}

// catchUp tells the ledger if calls were forwarded without it.
func (s *Server) catchUp(unwatched state.Unwatched) {
	was, done := s.calls.Table.Journal.Unwatched()
	if !was {
		return
	}
	for _, p := range s.ledger.Live() {
		s.observer.Step(p.UID(), unwatched)
	}
	s.ledger.Flush()
	done()
}
