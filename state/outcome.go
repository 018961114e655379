package state

import "slices"

// Outcome is how a call ended.
type Outcome int

const (
	// NoAnswer is a timeout or a broken connection: the call may have done anything.
	NoAnswer Outcome = iota
	// Abandoned is NoAnswer because the caller left. The runtime may still be at it.
	Abandoned
	// Rejected is a failure that the runtime itself reported, or a call that never reached it.
	Rejected
	// Done is success.
	Done
)

// CallEnded is the end of the call with this ID.
type CallEnded struct {
	ID      uint64
	Outcome Outcome
	// Made is what a successful RunSandbox or CreateContainer made, by its request and reply.
	Made *Status
	// Unheard means that the caller has left.
	Unheard bool
	// FanOutUnanswered means that a call of [Effects.FanOut] got no answer, and so may have done anything.
	FanOutUnanswered bool
}

func (in CallEnded) apply(s *step) {
	i := slices.IndexFunc(s.calls, func(c call) bool { return c.ID == in.ID })
	if i < 0 {
		return
	}
	c := s.calls[i]
	if in.Outcome == Rejected && in.FanOutUnanswered {
		in.Outcome = NoAnswer
	}
	if in.Outcome != Done {
		s.untroubled = No
	}
	if c.Verb == StartContainer && in.Outcome == Abandoned {
		s.calls[i].until = s.now.Add(abandonedStart)
		return
	}
	s.calls = slices.Delete(s.calls, i, i+1)
	if in.Made != nil {
		s.made(*in.Made)
	}
	for r := range s.all {
		if !c.covers(r) {
			continue
		}
		r.revision++
		r.tornDown = r.tornDown || r.Kind == Sandbox && c.Verb == Stop && in.Outcome == Done
		if c.Verb == StartContainer {
			s.startEnded(r, in.Outcome)
			if c.Carried && in.Unheard && in.Outcome == Done {
				r.Carried, s.effects.LinkLog = true, true
				s.note("carried", "the start of "+r.String()+", past its caller")
			}
		} else if r.cause == stopAsked && in.Outcome != Rejected {
			r.cause = stopped
		}
	}
	switch {
	case in.Outcome != Done:
		s.effects.Ask = s.copies(c.covers)
	case c.Verb == Remove:
		s.removed(c)
	}
}

func (s *step) startEnded(r *Record, outcome Outcome) {
	if outcome == Done {
		s.countRepeat(r)
	}
	switch {
	case r.start != startUnknown:
	case outcome == Done:
		r.start = startKnown
		if r.State == Created {
			r.State, r.unread = Running, true
		}
	case outcome == Rejected:
		r.start = startFailed
		s.sync(BeforeReplying) // or a crash would leave the intent, which passes for a run
		s.disown(r)
	}
}

// disown takes a container for one that never ran if the runtime failed its
// start and has no record of it. CRI-O does that, and the kubelet tries again.
func (s *step) disown(r *Record) {
	if r.start == startFailed && r.Lost() {
		r.presence, r.age = lost, max(r.age, retired)
		s.sync(BeforeReplying)
	}
}

// removed takes in a removal's success. Runtimes also report that for an id that
// they have forgotten, so it proves the end only of what they had a moment before.
func (s *step) removed(c call) {
	for r := range s.all {
		if c.covers(r) && !r.Lost() {
			s.lose(r, c.Answered)
		}
	}
	if r := s.record(c.Target); r != nil && c.Discard && !r.started() {
		s.note(EventStranded, "removed "+r.String()+", which was never started and whose sandbox has ended")
	} else if r != nil && r.evidence {
		s.note("removed", r.String())
	}
	s.resets(c.Call)
	s.effects.Ask = s.copies((*Record).isMissing)
}

// Failure is the kind of a runtime's error.
type Failure int

const (
	// OtherFailure is any but the following.
	OtherFailure Failure = iota
	// NoSuchRecord is the runtime's word that it does not know the id.
	NoSuchRecord
	// NoCode is how older runtimes say that, and much else.
	NoCode
)

// Excuses reports whether a failed call counts as a success, as it failed only because the runtime has lost the record.
// The kubelet would never get past that. before and after are the target, or zero once the ledger has dropped it.
func (p Policy) Excuses(c Call, failure Failure, before, after Record) bool {
	return c.tearsDown() && !p.Observe && (after.ID == "" || after.Lost()) && (failure == NoSuchRecord || failure == NoCode && before.Lost())
}
