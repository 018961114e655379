package reconcile

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/cni"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

// addresses finds the network attachments of sandboxes that the runtime has lost. One that is damaged hides no other.
func (r *Reconciler) addresses(ctx context.Context, p *state.Pod, work state.Work) (items []Item, faults error) {
	cached, err := r.CNI.Unspent()
	if err != nil {
		return nil, err
	}
	for _, id := range work.Sandboxes {
		if cached[id] == nil {
			continue
		}
		sandbox := state.Attachment{SandboxID: id}
		if _, _, err := r.Runtime.Status(ctx, state.Sandbox, id); err == nil {
			continue // the runtime's to release
		} else if cri.IsNotFound(err) {
			sandbox.InRuntime, sandbox.Processes = state.No, r.Search(ctx, p, id)
		}
		attachments, err := r.CNI.Read(id, cached[id])
		faults = errors.Join(faults, err)
		for _, attachment := range attachments {
			if attachment.UID != "" && attachment.UID != p.UID() {
				faults = errors.Join(faults, fmt.Errorf("the entry for the %s is another pod's", attachment))
				continue
			}
			if reused, _ := r.CNI.Reused(attachment); reused { // the release looks again, and reports a failure
				r.CNI.Spend(attachment)
				continue
			}
			look := sandbox
			look.NamespaceExists, look.NamespaceUsed = cni.LookAtNamespace(attachment.Namespace)
			items = append(items, Item{
				Holding: state.Holding{Name: attachment.String(), Attachment: &look},
				Release: func(ctx context.Context) error { return r.releaseAddress(ctx, attachment) },
			})
		}
	}
	return items, faults
}

func (r *Reconciler) releaseAddress(ctx context.Context, attachment cni.Attachment) error {
	dirs, err := r.Runtime.CNIDirs(ctx)
	if err != nil {
		return fmt.Errorf("ask the runtime for its CNI plugins: %w", err)
	}
	if r.cfg.CNIBinDir != "" {
		dirs.PluginDirs = filepath.SplitList(r.cfg.CNIBinDir)
	}
	err = r.Turns.Between(ctx, r.makesSandbox, func(ctx context.Context) error {
		return r.CNI.Release(ctx, attachment, dirs.PluginDirs, dirs.PluginConfDir)
	})
	if errors.Is(err, cni.ErrNotHeld) {
		r.CNI.Spend(attachment)
		return errNotOurs
	}
	return err
}

func (r *Reconciler) makesSandbox() bool {
	return len(r.Calls.Table.Calls(func(c *inflight.Call) bool { return c.Method == string(state.RunSandbox) })) > 0
}
