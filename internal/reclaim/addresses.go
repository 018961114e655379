package reclaim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/cni"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/state"
)

// Addresses finds the network attachments of sandboxes that the runtime has lost.
// The cache is shared with other programs, so it takes only those of the ledger's pods.
type Addresses struct {
	// Cache is empty if no address is to be released.
	Cache cni.Cache
	// PluginDirs is empty if the runtime is to be asked.
	PluginDirs []string
	Policy     state.Policy
	Ledger     *store.Ledger
	Runtime    cri.Runtime
	// Search looks for a record's processes.
	Search func(ctx context.Context, p *state.Pod, id string) state.Processes

	// Turns must know of each sandbox that is being made.
	Turns cni.Turns

	// spent has the names of the entries that stay in the cache, and are known to hold nothing.
	spent sync.Map
	mu    sync.Mutex
	// owners has the pod of each sandbox in the cache. The ledger forgets a lost sandbox once it is no evidence.
	owners map[string]string
}

// cached is [cni.Cache.Sandboxes] without the spent entries.
func (a *Addresses) cached() (map[string][]string, error) {
	all, err := a.Cache.Sandboxes()
	for id, names := range all {
		all[id] = slices.DeleteFunc(names, func(name string) bool { _, spent := a.spent.Load(name); return spent })
	}
	maps.DeleteFunc(all, func(_ string, names []string) bool { return len(names) == 0 })
	return all, err
}

// Sweep returns the pods that may have leaked an address.
func (a *Addresses) Sweep() (pods []*state.Pod, _ error) {
	cached, err := a.cached()
	if err != nil {
		return nil, err
	}
	owners := make(map[string]string, len(cached))
	for id, names := range cached {
		uid, seen := a.owners[id] // only Sweep writes it
		if p, _ := a.Ledger.Record(state.Sandbox, id); p != nil {
			uid = p.UID()
		} else if !seen {
			if found, _ := a.Cache.Read(id, names); len(found) > 0 { // a damaged entry of an unknown sandbox is nobody's
				uid = found[0].UID
			}
		}
		owners[id] = uid
		if p := a.Ledger.Pod(uid); p != nil && p.MayHaveLeaked(id) {
			pods = append(pods, p)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owners = owners
	return pods, nil
}

// suspects returns the ids of the pod's sandboxes that may have leaked.
func (a *Addresses) suspects(p *state.Pod) []string {
	ids := map[string]bool{}
	for r := range p.Records() {
		if r.Kind == state.Sandbox {
			ids[r.ID] = true
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, uid := range a.owners {
		if uid == p.UID() {
			ids[id] = true
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(ids)), func(id string) bool { return !p.MayHaveLeaked(id) })
}

// Find is the executor of state.ReleaseAddresses.
func (a *Addresses) Find(ctx context.Context, p *state.Pod) (items []Item, faults error) {
	suspects := a.suspects(p)
	if a.Cache == "" || len(suspects) == 0 {
		return nil, nil
	}
	cached, err := a.cached()
	if err != nil {
		return nil, err
	}
	for _, id := range suspects {
		if cached[id] == nil {
			continue
		}
		look := state.Attachment{SandboxID: id}
		if _, _, err := a.Runtime.Status(ctx, state.Sandbox, id); err == nil {
			continue // the runtime's to release
		} else if cri.IsNotFound(err) {
			look.InRuntime, look.Processes = state.No, a.Search(ctx, p, id)
		}
		attachments, err := a.Cache.Read(id, cached[id])
		faults = errors.Join(faults, err)
		for _, attachment := range attachments {
			if attachment.UID != "" && attachment.UID != p.UID() {
				faults = errors.Join(faults, fmt.Errorf("the entry for the %s is another pod's", attachment))
				continue
			}
			if reused, _ := a.Cache.Reused(attachment); reused { // the release looks again, and reports a failure
				a.spent.Store(attachment.Entry, nil)
				continue
			}
			look.NamespaceExists, look.NamespaceUsed = cni.LookAtNamespace(attachment.Namespace)
			items = append(items, Item{
				Holding: state.Holding{Name: attachment.String(), Kept: p.WhyKeeps(look, a.Policy)},
				Release: func(ctx context.Context) error { return a.release(ctx, attachment) },
			})
		}
	}
	return items, faults
}

func (a *Addresses) release(ctx context.Context, attachment cni.Attachment) error {
	dirs, err := a.Runtime.CNIDirs(ctx)
	if err != nil {
		return fmt.Errorf("ask the runtime for its CNI plugins: %w", err)
	}
	if len(a.PluginDirs) > 0 {
		dirs.PluginDirs = a.PluginDirs
	}
	err = a.Turns.Between(ctx, func(ctx context.Context) error {
		return a.Cache.Release(ctx, attachment, dirs.PluginDirs, dirs.PluginConfDir)
	})
	if errors.Is(err, cni.ErrNotHeld) {
		a.spent.Store(attachment.Entry, nil)
		return errNotOurs
	}
	return err
}
