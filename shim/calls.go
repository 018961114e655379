package shim

import (
	"context"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/calls"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// self is the proxy as the client of its own stops and removals.
const self = "cri-ledger"

// endCall logs a call that was slow or failed, and adds it to its pod's history.
func (s *Server) endCall(tracked *calls.Call, err error) {
	c := s.calls.End(tracked, err)
	if c == nil || strings.HasPrefix(c.GetError(), "cri-ledger refused") { // that is a decision, with a line of its own
		return
	}
	trouble := state.TroubledCall{Subject: calls.Subject(c), Outcome: fmt.Sprint("took ", calls.Round(c.GetDuration()))}
	if trouble.Failed = c.GetError() != ""; trouble.Failed {
		trouble.Outcome = c.GetError()
		s.log.Warn("failed call", callFields(c)...)
	} else {
		s.log.Info("slow call", callFields(c)...)
	}
	s.step(c.GetUid(), trouble)
}

// stuckLoop logs each call as it becomes stuck.
func (s *Server) stuckLoop(ctx context.Context) {
	for sleep(ctx, upkeepPeriod) {
		for _, c := range s.calls.NewlyStuck() {
			s.log.Warn("stuck call", callFields(c)...)
		}
	}
}

func callFields(c *adminpb.Call) []zap.Field {
	fields := []zap.Field{zap.String("call", calls.Subject(c)), zap.String("caller", c.GetCaller()), zap.Duration("duration", calls.Round(c.GetDuration()))}
	if c.GetUid() != "" {
		fields = append(fields, zap.String("pod", c.GetNamespace()+"/"+c.GetName()), zap.String("uid", c.GetUid()))
	}
	if c.GetError() != "" {
		fields = append(fields, zap.String("error", c.GetError()), zap.Int32("count", c.GetCount()))
	}
	return fields
}
