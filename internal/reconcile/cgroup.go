package reconcile

import (
	"context"
	"strings"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/state"
)

// cgroup takes only cgroups that are named for the pod, and searches for those of a pod that was adopted.
func (r *Reconciler) cgroup(_ context.Context, p *state.Pod, _ state.Work) (items []Item, _ error) {
	parent := p.Cgroup()
	path, named := cgroups.Path(parent)
	if named = named && cgroups.NamedFor(path, p.UID()); parent != "" && !named {
		return nil, nil
	}
	tree, err := r.Cgroups()
	paths := []string{path}
	if err == nil && !named {
		var all map[string][]string
		all, err = tree.Pods()
		paths = all[p.UID()]
	}
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		item := Item{Holding: state.Holding{Name: "cgroup " + path}, Release: func(ctx context.Context) error {
			if !named && len(paths) == 1 {
				r.Step(p.UID(), state.CgroupFound{Path: path})
			}
			return tree.Remove(ctx, path, p.UID())
		}}
		if item.Unseen = !tree.Exists(path); !item.Unseen {
			item.SharedWith = activeIn(path, r.Ledger.Live())
		} else if !tree.MayBeUnit(path) {
			continue
		}
		items = append(items, item)
	}
	return items, nil
}

func activeIn(path string, pods []*state.Pod) string {
	for _, p := range pods {
		if theirs, ok := cgroups.Path(p.Cgroup()); ok && strings.HasPrefix(theirs+"/", path+"/") && p.Summary().Active {
			return p.String()
		}
	}
	return ""
}
