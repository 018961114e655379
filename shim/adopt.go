package shim

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/resume"
	"github.com/cri-ledger/cri-ledger/state"
)

// adopt takes up the calls that an earlier server had in flight. The ledger knows of each when it returns.
func (s *Server) adopt(sockets []*os.File) {
	var unwatched state.Unwatched
	for _, a := range s.kept.Adopt(sockets, s.losses.add) {
		if a.Verb == state.StopContainer {
			unwatched.Stopping = append(unwatched.Stopping, a.Target)
		}
		var about *state.Call
		if a.Call.Call != nil && !s.cfg.ForwardOnly && s.track(a.UID) {
			about = new(*a.Call.Call)
			about.ID = s.lastCall.Add(1)
			s.step(a.UID, state.CallResumed{Call: *about})
		}
		made := func() {}
		if a.Verb == state.RunSandbox {
			made = s.addresses.Turns.Making()
		}
		go func() {
			defer made()
			s.finishAdopted(a, about)
		}()
	}
	if s.cfg.ForwardOnly {
		_ = s.kept.Journal.MarkUnwatched() // the first trace reports a failure
	} else {
		s.catchUp(unwatched)
	}
}

// finishAdopted is the second half of serve and drive.
func (s *Server) finishAdopted(a *resume.Adopted, about *state.Call) {
	tracked := &calls.Call{Method: a.Method, Client: "kubelet", Request: a.Outline, Began: time.Now().Add(a.Began.Sub(inflight.Now()))}
	s.calls.Begin(tracked)
	ctx := a.Context
	if about != nil && about.Carried {
		var cancel func()
		ctx, cancel = s.carry(ctx, a.UID, about.Target)
		defer cancel()
	}
	reply, outcome, err := a.Await(ctx)
	if s.kept.Released() {
		return
	}
	if about != nil {
		kind := state.Container
		if strings.HasSuffix(a.Method, "Sandbox") {
			kind = state.Sandbox
		}
		_, target := s.ledger.Record(kind, about.Target)
		if outcome == state.Done { // the trace has too little of the request to make a record from
			s.find(context.WithoutCancel(ctx), about.Verb, kind, cri.ScanID(reply))
		}
		s.endDriven(a.Context, a.UID, *about, state.CallEnded{Outcome: outcome})
		if err != nil && s.excuses(about.Verb, target, err) {
			err = nil
		}
		s.ledger.FlushOwed(a.UID)
	}
	a.Answer(reply, err)
	if errors.Is(err, cri.ErrUnsent) {
		err = nil // the kubelet makes it again
	}
	s.endCall(tracked, err)
}

// catchUp tells the ledger if calls were forwarded without it.
func (s *Server) catchUp(unwatched state.Unwatched) {
	was, done := s.kept.Journal.Unwatched()
	if !was {
		return
	}
	for _, p := range s.ledger.Pods() {
		if !p.IsHistory() {
			s.step(p.UID(), unwatched)
		}
	}
	s.ledger.Flush()
	done()
}
