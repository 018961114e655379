package shim

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/containerd"
	"github.com/cri-ledger/cri-ledger/state"
)

// remnants returns what the runtime keeps of an inactive pod's starts that were cut short.
func (s *Server) remnants(ctx context.Context, p *state.Pod) ([]containerd.Remnant, error) {
	if traits, err := s.knownTraits(ctx); err != nil || !traits.LeavesRemnants {
		return nil, err
	}
	return containerd.Remnants(ctx, s.runtime, p)
}

func (s *Server) removeRemnants(ctx context.Context, p *state.Pod) error {
	remnants, err := s.remnants(ctx, p)
	for _, r := range remnants {
		if s.stillInactive(p) == nil {
			break
		}
		if failure := r.Remove(ctx, s.runtime); failure != nil {
			err = errors.Join(err, failure)
		} else {
			s.log.Info("removed a remnant", zap.Stringer("pod", p), zap.String("uid", p.UID), zap.Stringer("detail", r))
		}
	}
	return err
}
