package reclaim

import (
	"context"
	"strings"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/state"
)

// Cgroup is the executor of state.RemoveCgroup. It takes only cgroups that are
// named for the pod, and searches for those of a pod that was adopted.
func Cgroup(open func() (*cgroups.Tree, error), pods func() []*state.Pod, step func(string, state.Input) *state.Pod) Executor {
	return func(_ context.Context, p *state.Pod) (items []Item, _ error) {
		path, named := cgroups.Path(p.Cgroup())
		if named = named && cgroups.NamedFor(path, p.UID()); p.Cgroup() != "" && !named {
			return nil, nil
		}
		tree, err := open()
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
					step(p.UID(), state.CgroupFound{Path: path})
				}
				return tree.Remove(ctx, path, p.UID())
			}}
			// A slice may outlast its folder.
			if item.Unseen = !tree.Exists(path); !item.Unseen {
				item.SharedWith = activeIn(path, pods())
			}
			items = append(items, item)
		}
		return items, nil
	}
}

func activeIn(path string, pods []*state.Pod) string {
	for _, p := range pods {
		if p.IsHistory() {
			continue
		}
		if theirs, ok := cgroups.Path(p.Cgroup()); ok && strings.HasPrefix(theirs+"/", path+"/") && p.Summary().Active {
			return p.String()
		}
	}
	return ""
}
