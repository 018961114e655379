package observe

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	lookPeriod = time.Second
	// sweepEvery is how many of those pass between two sweeps of the cgroups.
	sweepEvery = 5
)

// KeepLooking finds what no call tells of, until ctx ends.
func (o *Observer) KeepLooking(ctx context.Context) {
	var (
		suspects state.Suspects
		cached   attachments
	)
	for round := 0; ctx.Err() == nil; round++ {
		o.RefreshAll()
		cached = o.sweepAttachments(cached)
		if round%sweepEvery == 0 {
			suspects = o.sweepCgroups(suspects)
		}
		clock.Sleep(ctx, lookPeriod)
	}
}

// sweepCgroups gives a record to each orphan: a pod cgroup that the ledger never knew.
func (o *Observer) sweepCgroups(earlier state.Suspects) state.Suspects {
	if api, local := o.rosters(); api == nil && local == nil || o.RootFault.Get() != nil || o.RuntimeFault.Get() != nil {
		return nil
	}
	tree, err := o.Cgroups()
	if err != nil {
		return nil // it is reported for each pod that it holds up
	}
	found, err := tree.Pods()
	if err != nil {
		o.log.Debug("cannot sweep the cgroups", zap.Error(err))
	}
	// A slice's name has underscores for a UID's dashes, so it may be read back as another UID.
	for _, p := range o.Ledger.Pods() {
		delete(found, p.UID())
		delete(found, strings.ReplaceAll(p.UID(), "_", "-"))
	}
	look, done := o.Look()
	defer done()
	looks := map[string]state.Observation{}
	for uid := range found {
		if !o.Ledger.MayHaveArchived(archive.Key(uid)) {
			looks[uid] = look(uid)
		}
	}
	suspects, orphans := earlier.Sweep(looks)
	for _, uid := range orphans {
		if o.Track(uid) {
			o.Step(uid, state.Orphaned{})
		}
	}
	if len(suspects) > 0 && o.API != nil {
		o.API.Refresh()
	}
	return suspects
}

// attachments is what a sweep of CNI's cache has found.
type attachments struct {
	// owners has the pod of each sandbox. The ledger forgets a lost sandbox once it is no evidence.
	owners map[string]string
	// told has, by pod, what it was last told is attached.
	told map[string][]string
}

// sweepAttachments heeds only the ledger's pods, as the cache is shared with other programs.
func (o *Observer) sweepAttachments(earlier attachments) attachments {
	cached, err := o.CNI.Unspent()
	if err != nil {
		o.log.Debug("cannot sweep CNI's cache", zap.Error(err)) // it is reported for each pod that it holds up
		return earlier
	}
	now := attachments{map[string]string{}, map[string][]string{}}
	for id, names := range cached {
		uid, seen := earlier.owners[id]
		p, r := o.Ledger.Record(state.Sandbox, id)
		if p != nil {
			uid = p.UID()
		} else if !seen {
			if found, _ := o.CNI.Read(id, names); len(found) > 0 { // a damaged entry of an unknown sandbox is nobody's
				uid = found[0].UID
			}
		}
		if now.owners[id] = uid; (p == nil || r.Lost()) && o.Ledger.Pod(uid) != nil {
			now.told[uid] = append(now.told[uid], id)
		}
	}
	for uid, ids := range now.told {
		if slices.Sort(ids); !slices.Equal(ids, earlier.told[uid]) {
			o.Step(uid, state.Attached{SandboxIDs: ids})
		}
	}
	for uid := range earlier.told {
		if now.told[uid] == nil {
			o.Step(uid, state.Attached{})
		}
	}
	return now
}
