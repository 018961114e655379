package reconcile

import (
	"context"
	"errors"
	"fmt"

	"github.com/cri-ledger/cri-ledger/internal/volumes"
	"github.com/cri-ledger/cri-ledger/state"
)

func (r *Reconciler) listVolumes(p *state.Pod) ([]volumes.Volume, error) {
	if err := r.RootFault.Get(); err != nil {
		return nil, fmt.Errorf("cannot tell whether a volume is mounted: %w", err)
	}
	return volumes.List(r.cfg.KubeletRoot, p.UID())
}

func (r *Reconciler) volumes(_ context.Context, p *state.Pod, _ state.Work) (items []Item, _ error) {
	all, err := r.listVolumes(p)
	for _, v := range all {
		_, once := r.unpublishOnce.Load(v.Class())
		item := Item{Holding: state.Holding{Name: v.String(), Mounted: v.Mounted, Foreign: v.Kind == volumes.Foreign || once}}
		switch {
		case v.Kind == volumes.Stray:
			continue
		case v.Fault != nil && v.Mounted:
			item.Unsafe = v.Fault.Error()
		case !item.Foreign:
			item.Release = func(ctx context.Context) error { return r.tearDownVolume(ctx, p, v) }
		}
		items = append(items, item)
	}
	return items, err
}

func (r *Reconciler) tearDownVolume(ctx context.Context, p *state.Pod, v volumes.Volume) error {
	err := volumes.TearDown(ctx, r.cfg.KubeletRoot, p.UID(), v)
	if errors.Is(err, volumes.ErrOnlyOnce) {
		r.unpublishOnce.Store(v.Class(), nil)
		return errNotOurs
	}
	return err
}

// directory finds what would keep the kubelet from ever removing the pod's.
func (r *Reconciler) directory(_ context.Context, p *state.Pod, _ state.Work) (items []Item, _ error) {
	all, err := r.listVolumes(p)
	for _, v := range all {
		item := Item{Holding: state.Holding{Name: v.String()}}
		switch {
		case v.Kind == volumes.Stray:
			item.Unsafe = "it is no volume's, and keeps the pod's directory"
		case v.Fault == nil || v.Mounted:
			continue
		case errors.Is(v.Fault, volumes.ErrDamaged):
			item.Release = func(context.Context) error { return volumes.RemoveDamaged(r.cfg.KubeletRoot, p.UID(), v) }
		default:
			item.Unsafe = v.Fault.Error()
		}
		items = append(items, item)
	}
	return items, err
}
