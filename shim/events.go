package shim

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

// events serves GetContainerEvents. It has no end of its own, so shutdown ends it.
func (s *Server) events(c *call) error {
	ctx, cancel := context.WithCancel(c.context())
	defer cancel()
	defer context.AfterFunc(s.serving, cancel)()
	if c.conn != nil { // or after a crash it could stay open, and silent
		if err := c.flight.Keep(ctx, inflight.Trace{Trace: state.Trace{Verb: c.verb(), Began: inflight.Now()}}, c.conn, nil); err != nil {
			return err
		}
	}
	err := c.Stream(ctx, c.req, func(event cri.Raw) error {
		s.observer.TakeEvent(event)
		for _, heard := range cri.ScanEvent(event) {
			if p, _ := s.ledger.Record(state.Container, heard.ID); p != nil {
				s.ledger.FlushOwed(p.UID())
			}
		}
		return c.Reply(s.corrections().Event(event))
	})
	if ctx.Err() != nil && c.context().Err() == nil {
		return status.Error(codes.Unavailable, "cri-ledger is shutting down")
	}
	return err
}
