package state

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// progress is how far reclaiming has come. It is reset whenever the pod is
// active, or has more to give back than before.
type progress struct {
	// Since is when the grace began.
	Since time.Time `json:"since"`
	// Stage is reclaimedStage once the pod holds nothing. Earlier releases counted up to that.
	Stage int      `json:"next,omitempty"`
	Done  []Action `json:"done,omitempty"`
	// Held and Left are as in Summary, by the last try.
	Held []string `json:"held,omitempty"`
	Left []string `json:"left,omitempty"`
}

const (
	reclaimedStage = 4
	// reported is among the actions done once observe mode has told of the plan.
	reported Action = "reported"
)

func (p *pod) reclaimed() bool { return p.Progress.Stage >= reclaimedStage }
func (p *pod) pending() bool   { return !p.Progress.Since.IsZero() && !p.reclaimed() }

func (p *pod) held() []string {
	if why := p.whyUntouchable(); p.active() {
		return []string{"everything: " + why}
	}
	if p.reclaimed() || len(p.Progress.Held) > 0 {
		return slices.Clone(p.Progress.Held)
	}
	return []string{"everything: the kubelet gets first go, for --reclaim-grace"}
}

// Task is the reclaiming of one spell in which a pod is inactive.
type Task struct {
	// Since is when the spell began. The kubelet's grace runs from then.
	Since    time.Time
	revision int
}

// Task returns the pod's task, if it is inactive and not yet reclaimed.
func (p *Pod) Task() (Task, bool) { return Task{p.pod.Progress.Since, p.pod.revision}, p.pod.pending() }

// IsDue reports whether work that began for the task may go on.
func (p *Pod) IsDue(t Task) bool { return p.pod.isDue(t) }

func (p *pod) isDue(t Task) bool { return p.isCurrent(t) && p.whyUntouchable() == "" }

func (p *pod) isCurrent(t Task) bool { return p.pending() && p.revision == t.revision }

// CgroupFound is the cgroup of a pod that was adopted, since only RunPodSandbox
// tells it. A removal that is cut short may leave a slice that no search finds again.
type CgroupFound struct{ Path string }

func (in CgroupFound) apply(s *step) {
	s.Cgroup = cmp.Or(s.Cgroup, in.Path)
	s.sync(BeforeForwarding)
}

// ReclaimTried is the end of one try at a task. It counts only if the task is still the pod's.
type ReclaimTried struct {
	Task   Task
	Policy Policy
	// Holdings is what was found after the actions.
	Holdings Holdings
	// Done has the actions that succeeded, and Failed the error of each that failed or whose look did.
	Done   []Action
	Failed map[Action]string
}

func (in ReclaimTried) apply(s *step) {
	if !s.isCurrent(in.Task) {
		return
	}
	s.Progress.Done = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Progress.Done, in.Done))))
	actions, holds := (&Pod{*s.pod}).Plan(in.Policy, in.Holdings)
	var held, left, wouldTake []string
	for _, action := range actions {
		if failure := in.Failed[action]; failure != "" {
			holds = append(holds, Hold{string(action), failure})
			continue
		}
		before := len(holds)
		for _, h := range in.Holdings[action] {
			if !h.Foreign {
				holds, wouldTake = append(holds, Hold{h.Name, cmp.Or(when(in.Policy.Observe, "observe mode"), "it is still there")}), append(wouldTake, h.Name)
			}
		}
		if len(holds) == before && !in.Policy.Observe {
			holds = append(holds, Hold{string(action), "being reclaimed"})
		}
	}
	for _, h := range holds {
		h.Why = cmp.Or(in.Failed[Action(h.What)], h.Why)
		held = append(held, h.String())
	}
	for _, h := range in.Holdings[TearDownVolumes] {
		if h.Foreign {
			left = append(left, h.Name)
		}
	}
	s.Progress.Held, s.Progress.Left, s.Progress.Stage = held, left, when(len(held) == 0, reclaimedStage)

	switch {
	case in.Policy.Observe && len(actions) > 0 && !slices.Contains(s.Progress.Done, reported):
		s.Progress.Done = append(s.Progress.Done, reported)
		s.note(EventReclaimed, "left alone, in observe mode: "+cmp.Or(strings.Join(wouldTake, "; "), "there is nothing to take"))
	case !in.Policy.Observe && s.reclaimed():
		s.note(EventReclaimed, "it holds nothing more")
		for r := range s.all {
			if s.gone() && !s.isTombstone(r) {
				r.Wire = nil
			}
		}
	}
}
