package reclaim

import (
	"context"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/containerd"
	"github.com/cri-ledger/cri-ledger/state"
)

// TearDown stops or removes a record for the pod's task, as a client's call would.
type TearDown func(context.Context, *state.Pod, state.Verb, state.Record) error

func (do TearDown) item(p *state.Pod, verb state.Verb, r state.Record) Item {
	return Item{Holding: state.Holding{Name: r.String()}, Release: func(ctx context.Context) error { return do(ctx, p, verb, r) }}
}

// Sandboxes is the executor of state.StopSandboxes. One whose pause process has died is not ready, and keeps its address.
func Sandboxes(do TearDown) Executor {
	return func(_ context.Context, p *state.Pod) (items []Item, _ error) {
		for r := range p.Records() {
			if r.Kind == state.Sandbox && !r.Lost() && !r.TornDown() {
				item := do.item(p, state.Stop, r)
				item.Unseen = r.State != state.Running
				items = append(items, item)
			}
		}
		return items, nil
	}
}

// Records is the executor of state.RemoveRecords. A sandbox takes its containers with it.
func Records(do TearDown) Executor {
	return func(_ context.Context, p *state.Pod) (items []Item, _ error) {
		for r := range p.Records() {
			item := do.item(p, state.Remove, r)
			if sandbox, known := p.Record(r.SandboxID); known && !sandbox.Lost() {
				item.Release = nil
			}
			if !r.Lost() {
				items = append(items, item)
			}
		}
		return items, nil
	}
}

// Remnants is the executor of state.RemoveRemnants. A sandbox's remnant shows whole only
// after its removal. A container's makes the removal fail, which the next try makes up for.
func Remnants(runtime cri.Runtime, traits func(context.Context) (*cri.Traits, error)) Executor {
	return func(ctx context.Context, p *state.Pod) (items []Item, _ error) {
		if traits, err := traits(ctx); err != nil || !traits.HasTasks {
			return nil, err
		}
		remnants, err := containerd.Remnants(ctx, runtime, p)
		for _, r := range remnants {
			items = append(items, Item{Holding: state.Holding{Name: r.String()}, Release: func(ctx context.Context) error { return r.Remove(ctx, runtime) }})
		}
		return items, err
	}
}
