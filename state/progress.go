package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// progress is how far reclaiming has come. It is reset whenever the pod is
// active, or has more to give back than before.
type progress struct {
	// Since is when the grace began.
	Since     time.Time `json:"since"`
	Reclaimed bool      `json:"-"`
	Done      []Action  `json:"done,omitempty"`
	// GaveBack has the actions that found something to do.
	GaveBack []Action `json:"gaveBack,omitempty"`
	// Holds are by the last try. Left names what that found for only the kubelet to remove.
	Holds []Hold   `json:"holds,omitempty"`
	Left  []string `json:"left,omitempty"`
}

// reported is among the actions done once observe mode has told of the plan.
const reported Action = "reported"

// pending reports whether the pod is inactive and still holds something, if only for the kubelet to remove.
func (p *pod) pending() bool {
	return !p.Progress.Since.IsZero() && (!p.Progress.Reclaimed || len(p.Progress.Left) > 0)
}

// Task is the reclaiming of one spell in which a pod is inactive.
type Task struct {
	// Since is when the spell began.
	Since  time.Time
	number int
}

func (p *pod) isCurrent(t Task) bool { return p.pending() && p.task == t.number && !t.Since.IsZero() }

// Try is what one turn has found and done. As an input it ends that turn, and counts only if its task is still the pod's.
type Try struct {
	Task Task
	// Holdings is what was found, after the action if that was taken.
	Holdings Holdings
	// Taken has the actions that were taken, and Failed the error of each that failed or whose look did.
	Taken  []Action
	Failed map[Action]string
}

func (try Try) hasLooked(action Action) bool {
	_, known := try.Holdings[action]
	return known || try.Failed[action] != ""
}

func (try Try) hasTaken(action Action) bool { return slices.Contains(try.Taken, action) }
func (try Try) hasDone(action Action) bool  { return try.hasTaken(action) && try.Failed[action] == "" }

func (try Try) failure(action Action) Hold {
	return when(try.Failed[action] != "", because(StepFailed, try.Failed[action]).on(string(action)))
}

func (try Try) apply(s *step) {
	s.turnAt = time.Time{}
	s.countPrevented()
	s.takeLeaks(try)
	holds := s.nextReclaim(s.policy, try, s.now).Held
	tried := s.isCurrent(try.Task) && !slices.Contains(holds, graceHold)
	if tried || s.mayLeak() {
		s.tries++
	}
	if tried {
		s.takeProgress(try, holds)
	}
}

func (s *step) takeProgress(try Try, holds []Hold) {
	if volumes, known := try.Holdings[TearDownVolumes]; known {
		s.Progress.Left = nil
		for _, h := range volumes {
			if h.Foreign {
				s.Progress.Left = append(s.Progress.Left, h.Name)
			}
		}
	}
	if len(try.Failed) > 0 {
		s.untroubled = No
	}
	for r := range s.owed {
		if try.hasDone(r.action) && !slices.Contains(s.Progress.Done, r.action) {
			s.Progress.Done = append(slices.Clip(s.Progress.Done), r.action)
		}
	}
	if s.Progress.Reclaimed {
		return // the try was only to see whether the kubelet has done its part
	}
	s.Progress.Holds, s.Progress.Reclaimed = holds, len(holds) == 0 && len(s.leaked) == 0

	switch {
	case s.policy.Observe && s.whyUntouchable() == noHold && !slices.Contains(s.Progress.Done, reported):
		var things []string
		for _, h := range holds {
			if h.Code == ObserveMode {
				things = append(things, h.Subject)
			}
		}
		s.Progress.Done = append(slices.Clip(s.Progress.Done), reported)
		s.note(EventReclaimed, "left alone, in observe mode: "+cmp.Or(strings.Join(things, "; "), "there is nothing to take"))
	case !s.policy.Observe && s.Progress.Reclaimed:
		s.effects.Reclaimed = true
		s.note(EventReclaimed, cmp.Or(when(s.Progress.GaveBack != nil, fmt.Sprint("gave back ", s.Progress.GaveBack)), "all was gone already"))
		for r := range s.all {
			if s.gone() && !s.isTombstone(r) {
				r.Wire = nil
			}
		}
	}
}

// CgroupFound is the cgroup of a pod that was adopted, since only RunPodSandbox
// tells it. A removal that is cut short may leave a slice that no search finds again.
type CgroupFound struct{ Path string }

func (in CgroupFound) apply(s *step) {
	s.Cgroup = cmp.Or(s.Cgroup, in.Path)
	s.sync(BeforeForwarding)
}

// GaveBack is one thing that was there until the proxy released it.
type GaveBack struct {
	Action Action
	What   string
}

func (in GaveBack) apply(s *step) {
	if !slices.Contains(s.Progress.GaveBack, in.Action) {
		s.Progress.GaveBack = append(slices.Clip(s.Progress.GaveBack), in.Action)
	}
	if in.Action == ReleaseAddresses { // an active pod has no other record of it
		s.note("released", in.What)
	}
}
