// Package state holds every rule of cri-ledger.
//
// Facts go in through [Step], which returns the next [Pod] and its [Effects]. Three
// functions read a pod: [Pod.Admit] says what a call must wait for, [Pod.View] what
// a list or a status gains, and [Pod.Next] what the proxy is to do by itself.
// The package does no I/O, reads no clock and starts no goroutine.
//
// Not knowing is never proof. Each fact that can be unknown has that as its zero
// value, and whatever stops, removes, refuses or drops evidence needs a yes.
package state

import (
	"fmt"
	"slices"
	"time"
)

// Policy is the operator's settings.
type Policy struct {
	// Observe has what would be done reported, and nothing changed.
	Observe bool
	// KeepVolumes spares a terminal pod's volumes until it is gone.
	KeepVolumes bool
	// Grace is how long an inactive pod is left to the kubelet. Retention is how
	// long a gone pod's record is kept.
	Grace, Retention time.Duration
}

// An Input is one fact about a pod, such as [CallBegan] or [StatusRead].
type Input interface{ apply(*step) }

// Effects is what must follow a step.
type Effects struct {
	// Refusal, if set, is the answer to the call or command. Nothing is forwarded.
	Refusal *Refusal
	// Excused means that the answer is a success in its place.
	Excused bool
	// Sync says what must wait until the new Pod is on disk.
	Sync Barrier
	// Carry means that the start is to go on if its caller leaves, and LinkLog that
	// a start has succeeded unheard. The kubelet's half of it is then the proxy's to do.
	Carry, LinkLog bool
	// Ask has the records whose status is needed.
	Ask []Record
	// Watch has the containers whose end to look out for, for an [Ended].
	Watch []Record
	// FanOut has the ids of the containers to stop or remove in parallel, before
	// their sandbox's own call is forwarded.
	FanOut []string
	// NeedsSpec means that a pod of the API server's is starting while that source is down, as on a node that has just joined.
	NeedsSpec bool
	// Wake is the new [Work.At], if that has changed.
	Wake time.Time

	// Decisions are the new events that are to be logged and counted, and Posts those for the API server.
	Decisions []Event
	Posts     []Post
	// Exits has the containers whose end is news, and Incidents those that are.
	Exits     []Record
	Incidents []Incident
	// Reclaimed means that the pod has come to hold nothing, and is to be counted.
	Reclaimed bool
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
	policy  Policy
	now     time.Time
	effects Effects
}

// Step is the only way in which a pod changes. Each comes with a look at the
// node, so that no rule acts on an old one. p itself stays as it was.
func Step(p *Pod, policy Policy, node Observation, in Input, now time.Time) (*Pod, Effects) {
	was, next := &p.pod, &Pod{p.pod}
	s := &step{pod: &next.pod, policy: policy, now: now}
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
	s.post()
	s.schedule(was)
	return next, s.effects
}

// TurnBegan is a Tick at the beginning of the pod's turn.
type TurnBegan struct{}

func (TurnBegan) apply(s *step) { s.answered = false }

// Tick is a step for time and the look at the node alone.
type Tick struct{}

func (Tick) apply(*step) {}

func (s *step) sync(b Barrier) { s.effects.Sync = max(s.effects.Sync, b) }

// settle works out what follows from a change.
func (s *step) settle() {
	if !s.owned() && !s.starting() && s.noSandboxLeft() {
		s.markGone("its sandboxes were removed")
	}
	s.markEvidence()
	s.keepResults()
	s.drop(func(r *Record) bool { return r.lostForGood() && !r.evidence })
	s.settleVisibility()
	s.markForLists()
	s.watchExits()
	switch {
	case s.active():
		s.Progress = progress{}
	case s.Progress.Since.IsZero():
		s.Progress.Since = s.now
		s.task++
	}
	// While the process lives these times carry a monotonic reading. One that
	// was loaded from before the clock went back must not delay things.
	for _, t := range []*time.Time{&s.GoneAt, &s.Progress.Since} {
		if t.Sub(s.now) > time.Second {
			*t = s.now
		}
	}
}

func when[T comparable](set bool, value T) (orZero T) {
	if set {
		return value
	}
	return orZero
}
