// Package state holds every rule of cri-ledger, as one step function.
//
// Facts go in through [Step], and all that follows from them comes out as data:
// the next [Pod], and [Effects] for the caller to carry out. [Pod.View] says what
// a list or a status gains, and [Pod.Plan] what may be reclaimed. The package
// does no I/O, reads no clock and starts no goroutine.
//
// Not knowing is never proof. Each fact that can be unknown has that as its zero
// value, and whatever stops, removes, refuses or drops evidence needs a yes.
package state

import (
	"fmt"
	"slices"
	"time"
)

// An Input is one fact about a pod: [CallBegan], [CallResumed], [CallEnded], [Adopted],
// [StatusRead], [NotFound], [StatusServed], [Deleted], [Orphaned], [CgroupFound],
// [ReclaimTried], [AddressesTried], [GaveBack], [TombstonesEvicted], [Unwatched],
// [NeverStarted], [ResultRead], [Shielded], [TroubledCall],
// [Forget], [Seal] or [Tick].
type Input interface{ apply(*step) }

// Effects is what must follow a step.
type Effects struct {
	// Refusal, if set, is the answer to the call or command. Nothing is forwarded.
	Refusal *Refusal
	// Sync says what must wait until the new Pod is on disk.
	Sync Barrier
	// Carry means that the start is to go on if its caller leaves.
	Carry bool
	// Ask has the records whose status is needed.
	Ask []Record
	// FanOut has the ids of the containers to stop or remove in parallel, before
	// their sandbox's own call is forwarded.
	FanOut []string
	// Decisions are the new events that are to be logged and counted.
	Decisions []Event
	// Exits has the containers whose end is news, and Incidents those that are.
	Exits     []Record
	Incidents []Incident
	// Reclaim means that the pod's [Task] is new, or may get further than before.
	Reclaim bool
}

// Barrier is a wait for the disk.
type Barrier int

const (
	// NoBarrier lets the change ride along with a later commit.
	NoBarrier Barrier = iota
	// BeforeReplying holds up every reply about the pod, whichever call it is to.
	BeforeReplying
	// BeforeForwarding holds up the call or action that the step is about.
	BeforeForwarding
)

// step is a pod while it changes. It is the only type with methods that change one.
type step struct {
	*pod
	now     time.Time
	effects Effects
}

// Step is the only way in which a pod changes. Each comes with a look at the
// node, so that no rule acts on an old one. p itself stays as it was.
func Step(p *Pod, node Observation, in Input, now time.Time) (*Pod, Effects) {
	was, next := &p.pod, &Pod{p.pod}
	s := &step{pod: &next.pod, now: now}
	s.Records, s.Valves, s.calls = slices.Clone(s.Records), slices.Clone(s.Valves), slices.Clone(s.calls)
	s.node = node
	s.expireCalls()
	s.observe()
	in.apply(s)
	s.observe() // the input may have begun a new life, or taken the last record
	s.settle()

	if v := s.verdict(); v.Phase != was.verdict().Phase {
		var exit int64
		for _, r := range s.effects.Exits {
			exit = r.FinishedAt
		}
		s.noteAt(exit, "phase", fmt.Sprintf("%s: %s (%s)", v.Phase, v.Reason, v.Source))
	}
	s.effects.Reclaim = s.pending() && (s.revision != was.revision || node.Kubelet != was.node.Kubelet)
	return next, s.effects
}

// Tick is a step for time and the look at the node alone.
type Tick struct{}

func (Tick) apply(s *step) { s.ask((*Record).isMissing) }

// NeedsTick reports whether the pod waits for something that no call will bring.
func (p *Pod) NeedsTick() bool {
	return p.pod.has(func(r *Record) bool { return r.isMissing() || !r.arrivesBy.IsZero() }) || slices.ContainsFunc(p.pod.calls, call.abandoned)
}

func (s *step) sync(b Barrier) { s.effects.Sync = max(s.effects.Sync, b) }

func (s *step) ask(match func(*Record) bool) { s.effects.Ask = s.copies(match) }

// settle works out what follows from a change.
func (s *step) settle() {
	if !s.owned() && !s.starting() && s.noSandboxLeft() {
		s.markGone("its sandboxes were removed")
	}
	s.markEvidence()
	s.keepResults()
	s.drop(func(r *Record) bool { return r.presence == lost && !r.evidence })
	s.markStale()
	s.awaitArrival()
	switch {
	case s.active():
		s.Progress = progress{}
	case s.Progress.Since.IsZero():
		s.Progress.Since = s.now
		s.revision++
	}
	// While the process lives these times carry a monotonic reading. One that
	// was loaded from before the clock went back must not delay things.
	for _, t := range []*time.Time{&s.GoneAt, &s.Progress.Since} {
		if t.Sub(s.now) > time.Second {
			*t = s.now
		}
	}
}
