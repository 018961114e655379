package state

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// markEvidence finds the newest started record of each container name, those
// records' sandboxes, and the newest sandbox.
func (p *pod) markEvidence() {
	names, sandboxes := map[string]bool{}, map[string]bool{}
	if s := p.newestSandbox(); s != nil {
		sandboxes[s.ID] = true
	}
	for r := range p.newestFirst {
		r.evidence = r.started() && !r.past && !p.Ignore && !names[r.Name]
		if r.evidence {
			names[r.Name], sandboxes[r.SandboxID] = true, true
		}
	}
	for r := range p.all {
		if r.Kind == Sandbox {
			r.evidence = sandboxes[r.ID] && !p.Ignore
		}
	}
}

// latest returns the evidence for a container name, or nil.
func (p *pod) latest(name string) *Record {
	return p.newest(func(r *Record) bool { return r.isRun() && r.Name == name })
}

// nextKubelet stands for a kubelet process that has removed nothing.
const nextKubelet Caller = "next"

// deleted reports whether no kubelet has a use for the pod's evidence. A pod that
// no kubelet owns keeps its tombstones until a client removes them.
func (p *pod) deleted() bool { return p.gone() && p.owned() }

// shows reports whether the caller sees a tombstone for r, if the runtime lacks it.
func (p *pod) shows(r *Record, to Caller) bool {
	// A tombstone says that the container ran and has ended. Neither may be known to be false, or about to be.
	if !r.evidence || r.Wire == nil || p.deleted() || r.presence == missingButAlive || p.awaitsStart(r) || p.runsAgain(r) || p.mayBackOff(r, to) {
		return false
	}
	if r.Hidden() && (to == Other || r.hidden == hidden(to) && !r.arriving || p.gone() || p.APIPhase.Terminal() || p.inferred(r)) {
		return false
	}
	return !p.onlyInitRan()
}

// onlyInitRan reports whether the runtime lost a pod before its real work
// began. Shown that, a kubelet would leave a Never pod Pending for ever.
func (p *pod) onlyInitRan() bool {
	remains := func(r *Record) bool { return r.isReady() || r.isRun() && !r.Lost() }
	if p.Spec == nil || p.has(remains) || !p.has((*Record).isRun) {
		return false
	}
	return !p.has(func(r *Record) bool {
		return r.isRun() && (slices.Contains(p.Spec.Main, r.Name) || slices.Contains(p.Spec.Init, r.Name) && r.failed())
	})
}

// inferred reports whether r is an init container whose success the kubelet
// works out by itself, from a main container that followed. Kubelets that have
// the Pods API do, and node conformance demands that they be left to.
func (p *pod) inferred(r *Record) bool {
	return p.InPodsAPI && p.Spec != nil && slices.Contains(p.Spec.Init, r.Name) && r.initialized() &&
		p.has(func(o *Record) bool {
			return o.isRun() && o.SandboxID == r.SandboxID && slices.Contains(p.Spec.Main, o.Name) && (!o.Lost() || !p.runsAgain(o))
		})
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

// View yields the tombstones that a list or a status adds for the caller.
// unlisted names records that a list has just lacked. One of those that has ended
// is shown even if its own status has not been heard yet.
func (p *Pod) View(to Caller, unlisted map[string]bool) iter.Seq[Tombstone] {
	return func(yield func(Tombstone) bool) {
		for r := range p.pod.all {
			if (r.Lost() || r.State == Exited && unlisted[r.ID]) && p.pod.shows(r, to) && !yield(p.pod.tombstone(r)) {
				return
			}
		}
	}
}

// HasTombstone reports whether one is shown for this id to anyone, or will be to the next kubelet process.
func (p *Pod) HasTombstone(id string) bool {
	return p.pod.has(func(r *Record) bool { return r.ID == id && p.pod.isTombstone(r) })
}

// AddsToLists reports whether View or Nudge may have something for some caller.
func (p *Pod) AddsToLists() bool {
	return len(p.pod.Valves) > 0 && !p.pod.gone() || p.pod.has(p.pod.isTombstone)
}

func (p *pod) isTombstone(r *Record) bool { return r.Lost() && p.shows(r, nextKubelet) }

func (p *pod) tombstone(r *Record) Tombstone {
	t := Tombstone{Status: r.Status}
	t.ExitCode, t.Reason, _ = r.Result()
	if t.State = Exited; r.lostWhileRunning() {
		t.LostAt = max(1, r.lostAt)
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

// hide honours a removal through the proxy. If the removal fails, the record's next status takes that back.
func (s *step) hide(r *Record, by Caller) {
	if r.evidence && !s.deleted() {
		s.sync(BeforeForwarding) // or a crash would leave it looking pruned
	}
	if by == Other {
		r.hidden = cmp.Or(r.hidden, fromClients)
		return
	}
	// A removal that is repeated must not keep the record in sight for ever.
	r.hidden, r.arriving = hidden(by), r.arriving || r.hidden != hidden(by)
	// A kubelet that collects a finished container has seen it. If it asks
	// for that container again, it has forgotten, and is not insisting.
	if r == s.finished(r.Name) {
		s.Valves = nil
	}
}

// unseenBy picks the lost records that a kubelet is going on without. It deletes
// init containers before it runs them again, and showing them later would make it
// skip them. Only a main container that may not run again stays, with its sandbox.
func (p *pod) unseenBy(c Caller) func(*Record) bool {
	unseen := map[string]bool{}
	for r := range p.all {
		unseen[r.ID] = c != Other && r.presence == lost && !p.shows(r, c)
	}
	for r := range p.all {
		if r == p.finished(r.Name) && p.canShow(r, c) {
			unseen[r.ID], unseen[r.SandboxID] = false, false
		}
	}
	return func(r *Record) bool { return unseen[r.ID] }
}

// retire makes the chosen records no evidence, and reports whether any was.
// Those that are lost are dropped at the end of the step.
func (s *step) retire(chosen func(*Record) bool) (wasEvidence bool) {
	for r := range s.all {
		if chosen(r) {
			r.past, wasEvidence = true, wasEvidence || r.evidence
		}
	}
	s.markEvidence()
	return wasEvidence
}
