package state

import (
	"maps"
	"slices"
	"time"
)

// Work is what the proxy is to do about a pod by itself, in the order of its fields.
type Work struct {
	// At is when the pod's turn is due. If it is zero, there is nothing to do until the pod changes.
	At time.Time
	// Expired means that the pod is to leave the ledger.
	Expired bool
	// Ask has the records whose status is needed.
	Ask []Record
	// NeverStarted has the containers that a Never pod waits for in vain, for an input of that name.
	NeverStarted []Status
	// Discard has the records to remove from the runtime, so that the pod can go on or end.
	Discard []Record

	// Task is what a [Try] begins with. The try then grows by one Look or Release at a time, until neither is set.
	Task Task
	// Look is the action whose holdings to find. For addresses, those are the attachments of Sandboxes.
	Look      Action
	Sandboxes []string
	// Release is the action to take, on these Holdings. With Confirm, the runtime must first have told of all the pod's records.
	Release  Action
	Holdings []Holding
	Confirm  bool
	// Held is what the pod holds by the try so far.
	Held []Hold
	// Overdue means that the pod is inactive, and not reclaimed though its grace is over.
	Overdue bool
}

// Next returns the pod's work, given what this turn has found and done.
func (p *Pod) Next(policy Policy, try Try, now time.Time) Work {
	pod := &p.pod
	w := pod.nextAddress(policy, try)
	if w.Look == "" && w.Release == "" {
		leaked := w.Held
		w = pod.nextReclaim(policy, try, now)
		w.Held = slices.Concat(leaked, w.Held)
	}
	left, expires := pod.untilExpiry(policy, now)
	w.At, w.Expired, w.Task = pod.turnAt, expires && left <= 0, Task{pod.Progress.Since, pod.task}
	w.Overdue = pod.pending() && !pod.Progress.Reclaimed && pod.graceLeft(policy, now) <= 0
	w.Ask = pod.copies(func(r *Record) bool { return r.isMissing() || r.unreported() })
	w.NeverStarted, w.Discard = pod.repairs(policy)
	return w
}

func (p *pod) nextReclaim(policy Policy, try Try, now time.Time) (w Work) {
	if !p.isCurrent(try.Task) {
		return w
	}
	if p.untroubled == Yes && !try.hasLooked(RemoveRemnants) { // only trouble leaves a remnant
		try.Holdings = maps.Collect(maps.All(try.Holdings))
		try.Holdings[RemoveRemnants] = nil
	}
	// The kubelet's grace ends early only if it has left nothing. What it removes last is the likeliest to be there.
	for _, r := range slices.Backward(slices.Collect(p.owed)) {
		switch found, known := try.Holdings[r.action]; {
		case p.graceLeft(policy, now) <= 0:
		case !try.hasLooked(r.action):
			return Work{Look: r.action, Held: []Hold{graceHold}}
		case !known || slices.ContainsFunc(found, Holding.seen) || len(p.calls) > 0:
			return Work{Held: []Hold{graceHold}}
		}
	}
	actions, holds := p.plan(policy, try)
	for _, action := range actions {
		holds = append(holds, try.unfinished(policy, action)...)
	}
	for r := range p.owed {
		if !try.hasLooked(r.action) {
			return Work{Look: r.action, Held: holds}
		}
		if slices.Contains(actions, r.action) && !try.hasTaken(r.action) && !policy.Observe {
			found := slices.DeleteFunc(slices.Clone(try.Holdings[r.action]), func(h Holding) bool { return !h.releasable() })
			return Work{Release: r.action, Holdings: found, Confirm: len(found) > 0, Held: holds}
		}
	}
	return Work{Held: holds}
}

func (p *pod) graceLeft(policy Policy, now time.Time) time.Duration {
	return p.Progress.Since.Add(policy.Grace).Sub(now)
}

const (
	// lookPeriod is how often a pod is looked at for what no step will bring. It also lets a list be taken in whole before a repair.
	lookPeriod = time.Second
	// A pod that still holds something is tried again after a doubling delay.
	firstRetry, lastRetry = 500 * time.Millisecond, 30 * time.Second
	// longestWait keeps the queue from remembering each archived pod for its whole retention.
	longestWait = time.Minute
)

// schedule sets the pod's next turn. One that is set already comes no later for a further step.
func (s *step) schedule(was *pod) {
	if s.task != was.task || s.node.Kubelet != was.node.Kubelet || len(s.attachedSuspects()) > len(was.attachedSuspects()) {
		s.tries = 0
	}
	if waits := s.waits(); len(waits) == 0 {
		s.turnAt = time.Time{}
	} else if at := s.now.Add(min(slices.Min(waits), longestWait)); s.turnAt.IsZero() || at.Before(s.turnAt) {
		s.turnAt, s.effects.Wake = at, at
	}
}

// waits has, for each reason for a turn, the time until that.
func (s *step) waits() (waits []time.Duration) {
	add := func(holds bool, wait time.Duration) {
		if holds {
			waits = append(waits, wait)
		}
	}
	for r := range s.all {
		add(!r.removal.until.IsZero(), r.removal.until.Sub(s.now))
		add(r.isMissing() || s.preventsUncounted(r), lookPeriod)
		add(r.unreported() && !r.overdue, max(lookPeriod, r.exitLearnt.Add(exitWait).Sub(s.now)))
	}
	for _, c := range s.calls {
		add(c.abandoned(), c.until.Sub(s.now))
	}
	neverStarted, discard := s.repairs(s.policy)
	add(len(neverStarted)+len(discard) > 0, lookPeriod)
	left, expires := s.untilExpiry(s.policy, s.now)
	add(expires, left)

	retry := when(s.tries > 0 && !s.answered, min(firstRetry<<min(max(s.tries-1, 0), 10), lastRetry))
	add(s.mayLeak(), retry)
	if grace := s.graceLeft(s.policy, s.now); s.pending() {
		add(grace <= 0, retry)
		add(grace > 0, grace)
		// The kubelet may be done early. While it has a record to stop or remove, a step will tell of that.
		add(grace > 0 && len(s.leaked) == 0 && !s.has(func(r *Record) bool { return r.isReady() || s.losesRecords() && !r.Lost() }), lookPeriod)
	}
	return waits
}

// Answered is the end of a release that outlasted its turn. It brings the next one forward, even if one is under way.
type Answered struct{}

func (Answered) apply(s *step) { s.answered = true }
