package reclaim

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cri-ledger/cri-ledger/internal/volumes"
	"github.com/cri-ledger/cri-ledger/state"
)

// KubeletRoot has the executors that work in a pod's directory.
type KubeletRoot struct {
	Path string
	// Fault says why Path cannot be the kubelet's.
	Fault func() error

	// once has each class of CSI volume whose plugin would fail the kubelet's unpublishing after the proxy's.
	once sync.Map
}

func (root *KubeletRoot) list(p *state.Pod) ([]volumes.Volume, error) {
	if !p.Summary().Owned {
		return nil, nil
	}
	if err := root.Fault(); err != nil {
		return nil, fmt.Errorf("cannot tell whether a volume is mounted: %w", err)
	}
	return volumes.List(root.Path, p.UID())
}

// Volumes is the executor of state.TearDownVolumes.
func (root *KubeletRoot) Volumes(_ context.Context, p *state.Pod) (items []Item, _ error) {
	all, err := root.list(p)
	for _, v := range all {
		_, once := root.once.Load(v.Class())
		item := Item{Holding: state.Holding{Name: v.String(), Mounted: v.Mounted, Foreign: v.Kind == volumes.Foreign || once}}
		switch {
		case v.Kind == volumes.Stray:
			continue
		case v.Fault != nil && v.Mounted:
			item.Kept = v.Fault.Error()
		case !item.Foreign:
			item.Release = func(ctx context.Context) error { return root.tearDown(ctx, p, v) }
		}
		items = append(items, item)
	}
	return items, err
}

func (root *KubeletRoot) tearDown(ctx context.Context, p *state.Pod, v volumes.Volume) error {
	err := volumes.TearDown(ctx, root.Path, p.UID(), v)
	if errors.Is(err, volumes.ErrOnlyOnce) {
		root.once.Store(v.Class(), nil)
		return errNotOurs
	}
	return err
}

// Directory is the executor of state.ClearDirectory. It finds what would keep
// the kubelet from ever removing the directory.
func (root *KubeletRoot) Directory(_ context.Context, p *state.Pod) (items []Item, _ error) {
	all, err := root.list(p)
	for _, v := range all {
		item := Item{Holding: state.Holding{Name: v.String()}}
		switch {
		case v.Kind == volumes.Stray:
			item.Kept = "it is no volume's, and keeps the pod's directory"
		case v.Fault == nil || v.Mounted:
			continue
		case errors.Is(v.Fault, volumes.ErrDamaged):
			item.Release = func(context.Context) error { return volumes.RemoveDamaged(root.Path, p.UID(), v) }
		default:
			item.Kept = v.Fault.Error()
		}
		items = append(items, item)
	}
	return items, err
}
