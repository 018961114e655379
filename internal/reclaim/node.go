package reclaim

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/internal/volumes"
	"github.com/cri-ledger/cri-ledger/state"
)

// Volumes is the executor of state.TearDownVolumes. rootFault says why root cannot be the kubelet's.
func Volumes(root string, rootFault func() error) Executor {
	return Executor{
		Find: func(_ context.Context, p *state.Pod) (found []state.Holding, _ error) {
			if !p.Summary().Owned {
				return nil, nil
			}
			if err := rootFault(); err != nil {
				return nil, fmt.Errorf("cannot tell whether a volume is mounted: %w", err)
			}
			all, err := volumes.List(root, p.UID())
			for _, v := range all {
				found = append(found, state.Holding{Name: v.String(), Mounted: v.Mounted, Foreign: !v.Ours})
			}
			return found, err
		},
		Release: func(_ context.Context, p *state.Pod, due func() bool) error {
			return volumes.TearDown(root, p.UID(), due)
		},
	}
}

// Cgroup is the executor of state.RemoveCgroup.
func Cgroup(open func() (*cgroups.Tree, error), pods func() []*state.Pod, step func(string, state.Input) *state.Pod) Executor {
	// own returns the cgroups that are named for the pod. One that was adopted has to be searched for.
	own := func(p *state.Pod) (tree *cgroups.Tree, paths []string, err error) {
		path, named := cgroups.Path(p.Cgroup())
		if named = named && cgroups.NamedFor(path, p.UID()); p.Cgroup() != "" && !named {
			return nil, nil, nil
		}
		if tree, err = open(); err != nil || named {
			return tree, []string{path}, err
		}
		all, err := tree.Pods()
		return tree, all[p.UID()], err
	}
	return Executor{
		Find: func(_ context.Context, p *state.Pod) (found []state.Holding, _ error) {
			tree, paths, err := own(p)
			for _, path := range paths {
				if err == nil && tree.Exists(path) {
					found = append(found, state.Holding{Name: "cgroup " + path, SharedWith: activeIn(path, pods())})
				}
			}
			return found, err
		},
		Release: func(ctx context.Context, p *state.Pod, due func() bool) error {
			tree, paths, err := own(p)
			if err != nil {
				return err
			}
			if p.Cgroup() == "" && len(paths) == 1 {
				step(p.UID(), state.CgroupFound{Path: paths[0]})
			}
			for _, path := range paths {
				if due() {
					err = errors.Join(err, tree.Remove(ctx, path, p.UID()))
				}
			}
			return err
		},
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
