package reconcile

import (
	"cmp"
	"context"

	"github.com/cri-ledger/cri-ledger/internal/containerd"
	"github.com/cri-ledger/cri-ledger/state"
)

// recordItem stops or removes a record for the pod's task, as a client's call would.
func (r *Reconciler) recordItem(p *state.Pod, task state.Task, verb state.Verb, record state.Record) Item {
	return Item{Holding: state.Holding{Name: record.String()}, Release: func(ctx context.Context) error {
		return r.TearDown(ctx, cmp.Or(r.Ledger.Pod(p.UID()), p), state.Call{Verb: verb, Task: &task}, record)
	}}
}

func (r *Reconciler) sandboxes(_ context.Context, p *state.Pod, work state.Work) (items []Item, _ error) {
	for record := range p.Records() {
		if record.Kind == state.Sandbox && !record.Lost() && !record.TornDown() {
			item := r.recordItem(p, work.Task, state.Stop, record)
			item.Unseen = record.State != state.Running
			items = append(items, item)
		}
	}
	return items, nil
}

// records lets a sandbox take its containers with it.
func (r *Reconciler) records(_ context.Context, p *state.Pod, work state.Work) (items []Item, _ error) {
	for record := range p.Records() {
		item := r.recordItem(p, work.Task, state.Remove, record)
		if sandbox, known := p.Record(record.SandboxID); known && !sandbox.Lost() {
			item.Release = nil
		}
		if !record.Lost() {
			items = append(items, item)
		}
	}
	return items, nil
}

// A sandbox's remnant shows whole only after its removal. A container's makes the removal fail, which the next try makes up for.
func (r *Reconciler) remnants(ctx context.Context, p *state.Pod, work state.Work) (items []Item, _ error) {
	if traits, err := r.Traits(ctx); err != nil || !traits.HasTasks {
		return nil, err
	}
	remnants, err := containerd.Remnants(ctx, r.Runtime, p, work.Task.Since)
	for _, remnant := range remnants {
		items = append(items, Item{
			Holding: state.Holding{Name: remnant.String()},
			Release: func(ctx context.Context) error { return remnant.Remove(ctx, r.Runtime) },
		})
	}
	return items, err
}
