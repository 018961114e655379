package reclaim

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/containerd"
	"github.com/cri-ledger/cri-ledger/state"
)

// TearDown stops or removes a record for the pod's task, as a client's call would.
type TearDown func(context.Context, *state.Pod, state.Verb, state.Record) error

func (do TearDown) each(ctx context.Context, p *state.Pod, verb state.Verb, chosen func(state.Record) bool) (err error) {
	for r := range p.Records() {
		if r.Lost() || !chosen(r) {
			continue
		}
		if failure := do(ctx, p, verb, r); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", r, failure))
		}
	}
	return err
}

func holding(chosen func(state.Record) bool) func(context.Context, *state.Pod) ([]state.Holding, error) {
	return func(_ context.Context, p *state.Pod) (found []state.Holding, _ error) {
		for r := range p.Records() {
			if !r.Lost() && chosen(r) {
				found = append(found, state.Holding{Name: r.String()})
			}
		}
		return found, nil
	}
}

func isSandbox(r state.Record) bool { return r.Kind == state.Sandbox }

// Sandboxes is the executor of state.StopSandboxes.
func Sandboxes(do TearDown) Executor {
	return Executor{
		Find: holding(func(r state.Record) bool { return isSandbox(r) && r.State == state.Running }),
		Release: func(ctx context.Context, p *state.Pod, _ func() bool) error {
			return do.each(ctx, p, state.Stop, isSandbox)
		},
	}
}

// Records is the executor of state.RemoveRecords. A sandbox takes its containers with it.
func Records(do TearDown) Executor {
	return Executor{
		Find: holding(func(state.Record) bool { return true }),
		Release: func(ctx context.Context, p *state.Pod, _ func() bool) error {
			return do.each(ctx, p, state.Remove, func(r state.Record) bool {
				sandbox, known := p.Record(r.SandboxID)
				return !known || sandbox.Lost()
			})
		},
	}
}

// Remnants is the executor of state.RemoveRemnants. A sandbox's remnant shows whole only
// after its removal. A container's makes the removal fail, which the next try makes up for.
func Remnants(runtime cri.Runtime, traits func(context.Context) (*cri.Traits, error), log *zap.Logger) Executor {
	list := func(ctx context.Context, p *state.Pod) ([]containerd.Remnant, error) {
		if traits, err := traits(ctx); err != nil || !traits.HasTasks {
			return nil, err
		}
		return containerd.Remnants(ctx, runtime, p)
	}
	return Executor{
		Find: func(ctx context.Context, p *state.Pod) (found []state.Holding, _ error) {
			remnants, err := list(ctx, p)
			for _, r := range remnants {
				found = append(found, state.Holding{Name: r.String()})
			}
			return found, err
		},
		Release: func(ctx context.Context, p *state.Pod, due func() bool) error {
			remnants, err := list(ctx, p)
			for _, r := range remnants {
				if !due() {
					break
				}
				if failure := r.Remove(ctx, runtime); failure != nil {
					err = errors.Join(err, failure)
				} else {
					log.Info("removed a remnant", zap.Stringer("pod", p), zap.String("uid", p.UID()), zap.Stringer("detail", r))
				}
			}
			return err
		},
	}
}
