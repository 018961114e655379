package state

import "fmt"

// Forget is the operator's order to drop the pod's evidence.
type Forget struct{ Force bool }

// Ended records that the runtime still has stay known as past ones, or the next
// list would adopt them again. Of a missing container, the order is the last word.
func (in Forget) apply(s *step) {
	if s.refuseOrder(in.Force, "its finished containers could then run a second time") {
		return
	}
	s.drop((*Record).isMissing)
	s.startOver(func(r *Record) bool { return r.Lost() || r.State == Exited })
	s.Forgotten = !s.has((*Record).isCurrent)
	s.note("forgotten", "by the operator")
}

// Seal is the operator's order to make the pod terminal.
type Seal struct{ Force bool }

func (in Seal) apply(s *step) {
	switch {
	case s.refuseOrder(in.Force, "what runs would go on, but nothing of the pod would ever start again"), s.Sealed:
	case s.Ignore:
		s.effects.Refusal = &Refusal{Message: fmt.Sprintf("pod %s is annotated to be ignored, so a seal would have no effect", s.pod)}
	default:
		s.Sealed = true
		s.note("sealed", "by the operator")
	}
}

func (s *step) refuseOrder(force bool, consequence string) bool {
	if s.running() && !force {
		s.effects.Refusal = &Refusal{Message: fmt.Sprintf("pod %s is running: %s; use --force to do it all the same", s.pod, consequence)}
		return true
	}
	s.sync(BeforeReplying)
	return false
}
