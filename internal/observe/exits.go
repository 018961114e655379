package observe

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/exits"
	"github.com/cri-ledger/cri-ledger/state"
)

// WatchExits has the end of each container learnt without the runtime's daemon, until ctx ends. It must come before any step.
// After that, finish waits until the ledger has each exit that was being learnt.
func (o *Observer) WatchExits(ctx context.Context) (finish func()) {
	bundles := new(exits.Bundles)
	var watching sync.RWMutex // not a WaitGroup, as a call that is being drained may add a watch at any time
	o.watch = func(uid, id string, started bool) {
		watching.RLock()
		defer watching.RUnlock()
		ended, err := bundles.Wait(ctx, id, started)
		if err != nil {
			o.log.Debug("only the runtime will tell of an exit", zap.String("id", id), zap.Error(err))
			return
		}
		ended.OOMKilled = o.oomKilled(uid, id)
		o.Step(uid, ended)
	}
	return func() { watching.Lock(); defer watching.Unlock() }
}

func (o *Observer) oomKilled(uid, id string) state.Answer {
	tree, err := o.Cgroups()
	p := o.Ledger.Pod(uid)
	if err != nil || p == nil {
		return state.No
	}
	switch own, orphaned := tree.OOMKills(cgroupOf(p, tree), id); {
	case own > 0:
		return state.Yes
	case orphaned > 0:
		return state.Maybe
	}
	return state.No
}
