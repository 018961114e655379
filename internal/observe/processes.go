package observe

import (
	"context"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/containerd"
	"github.com/cri-ledger/cri-ledger/state"
)

// SearchNode looks for what runs of a container that the runtime's CRI has lost.
func (o *Observer) SearchNode(ctx context.Context, p *state.Pod, id string) (found state.Processes) {
	ctx, cancel := within(ctx, Patiently)
	defer cancel()
	if traits, err := o.Traits(ctx); err == nil && traits.HasTasks {
		found.Task = containerd.TaskRuns(ctx, o.Runtime, id)
	}
	tree, err := o.Cgroups()
	if err != nil || !o.RunsOnHost(ctx, p) {
		return found
	}
	if path := cgroupOf(p, tree); tree.Exists(path) {
		found.Cgroups, err = tree.Occupied(path)
		found.InPod = err == nil
	} else if found.Task == state.No {
		found.Cgroups, err = tree.Occupied("/")
		found.OnNode = err == nil
	}
	return found
}

// cgroupOf returns the pod's, or "".
func cgroupOf(p *state.Pod, tree *cgroups.Tree) string {
	if p.Cgroup() == "" { // it was adopted
		if all, _ := tree.Pods(); len(all[p.UID()]) == 1 {
			return all[p.UID()][0]
		}
	}
	path, _ := cgroups.Path(p.Cgroup())
	return path
}

// RunsOnHost reports whether the pod's containers are known to have processes and cgroups of their own on the node.
func (o *Observer) RunsOnHost(ctx context.Context, p *state.Pod) bool {
	for r := range p.Records() {
		if r.Kind == state.Sandbox && r.Wire != nil {
			return o.Runtime.WorksLikeRunc(ctx, cri.HandlerOf(r.Status))
		}
	}
	return !p.Summary().Active // a reclaimed pod keeps no status, and all of it was proven to have ended
}
