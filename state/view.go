package state

import (
	"iter"
	"math"
	"slices"
	"time"
)

// View is what one caller's lists and statuses gain.
type View struct {
	Tombstones iter.Seq[Tombstone]
	// Nudge is the id of a made-up exited container for whole lists, or is empty.
	Nudge string
	// AwaitsRead means that the caller was refused, and has not read the evidence since. It calls for [StatusServed].
	AwaitsRead bool
}

// Tombstone is a lost record as it is shown: exited, with its result. Its
// CreatedAt sorts it before every later record, even if the clock has jumped.
// Its LogPath is empty if a later record shares the record's own, since the
// kubelet deletes that path when it removes the tombstone.
type Tombstone struct {
	Status
	// LostAt is set for a container that was lost while it ran, and stands for its end.
	LostAt int64
}

// View returns the caller's. unlisted names records that a list has just lacked. One
// of those that has ended is shown even if its own status has not been heard yet.
func (p *Pod) View(policy Policy, to Caller, unlisted map[string]bool) View {
	pod := &p.pod
	return View{
		Nudge:      when(!policy.Observe, pod.nudge(to)),
		AwaitsRead: slices.ContainsFunc(pod.Valves, func(v valve) bool { return v.awaits(to) }),
		Tombstones: func(yield func(Tombstone) bool) {
			for r := range pod.all {
				if !policy.Observe && (r.Lost() || r.State == Exited && unlisted[r.ID]) && pod.shows(r, to) && !yield(pod.tombstone(r)) {
					return
				}
			}
		},
	}
}

func (p *pod) tombstone(r *Record) Tombstone {
	t := Tombstone{Status: r.Status}
	t.ExitCode, t.Reason, _ = r.Result()
	if t.State = Exited; r.lostWhileRunning() {
		t.LostAt = max(1, r.LostAt)
	}
	limit := int64(math.MaxInt64)
	for later := range p.newestFirst {
		if later.Kind != r.Kind {
			continue
		}
		limit = min(later.CreatedAt, limit-1)
		if later == r {
			break
		}
		if later.LogPath == r.LogPath {
			t.LogPath = ""
		}
	}
	t.CreatedAt = max(1, limit)
	return t
}

// markForLists leaves records that a call is about out of the stale ones: its end may change them again.
func (p *pod) markForLists() {
	for r := range p.all {
		open := r.unread || r.presence == seenBeforeBypass || r.Hidden() || r.cause == stopAsked || r.start == startUnknown || r.start == startFailed ||
			r.unreported() && r.State != Running
		r.stale = r.Lost() || open && !p.inCall(r)
		r.tombstone = p.isTombstone(r)
	}
}

func (p *pod) isTombstone(r *Record) bool { return r.Lost() && p.shows(r, nextKubelet) }

// Entry is what the ledger's index has of a pod, so that a list need not visit each.
type Entry struct {
	// AddsToLists means that [Pod.View] may have something for some caller.
	AddsToLists bool
	// Corrections has, by id, the records of the runtime's that are not to be shown as it gives them.
	Corrections map[string]Correction
	// Archivable means that the pod has been gone since GoneAt, and that nothing is left to do about it or to show of it.
	Archivable bool
	GoneAt     time.Time
}

// Entry returns the pod's.
func (p *Pod) Entry(policy Policy) Entry {
	pod := &p.pod
	adds := (len(pod.Valves) > 0 || pod.has(func(r *Record) bool { return r.Withdrawn })) && !pod.gone() || pod.has((*Record).HasTombstone)
	e := Entry{AddsToLists: adds && !policy.Observe, GoneAt: pod.GoneAt}
	if !policy.Observe {
		e.Corrections = pod.corrections()
	}
	e.Archivable = pod.gone() && pod.Progress.Reclaimed && !pod.pending() && len(pod.calls) == 0 && !adds &&
		!pod.has(func(r *Record) bool { return r.presence != lost })
	return e
}

// Correction is what a record is shown with. CreatedAt is zero if that is right. StartedAt goes with Exit.
type Correction struct {
	CreatedAt, StartedAt int64
	Exit                 *Exit
}

// The kubelet takes the container that was created last for the present run.
// After the clock has gone back, that would be an earlier one.
func (p *pod) corrections() (byID map[string]Correction) {
	if !p.has(func(r *Record) bool { return r.State == Exited && !r.Lost() }) {
		return nil
	}
	type name struct {
		kind Kind
		name string
	}
	next := map[name]int64{}
	for r := range p.newestFirst {
		at, later := next[name{r.Kind, r.Name}]
		var c Correction
		if at--; !later || r.CreatedAt <= at || r.State != Exited {
			at = r.CreatedAt
		} else {
			c.CreatedAt = max(1, at)
		}
		if r.CorrectedFrom != "" && !p.Ignore {
			c.StartedAt, c.Exit = r.StartedAt, r.Exit
		}
		if c != (Correction{}) && !r.Lost() {
			if byID == nil {
				byID = map[string]Correction{}
			}
			byID[r.ID] = c
		}
		next[name{r.Kind, r.Name}] = at
	}
	return byID
}
