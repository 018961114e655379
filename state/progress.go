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
	Since time.Time `json:"since"`
	// Stage is reclaimedStage once the pod holds nothing. Earlier releases counted up to that.
	Stage int      `json:"next,omitempty"`
	Done  []Action `json:"done,omitempty"`
	// GaveBack has the actions that found something to do.
	GaveBack []Action `json:"gaveBack,omitempty"`
	// Held, Stuck and Left are as in Summary, by the last try.
	Held  []string `json:"held,omitempty"`
	Stuck []string `json:"stuck,omitempty"`
	Left  []string `json:"left,omitempty"`
}

const (
	reclaimedStage = 4
	// reported is among the actions done once observe mode has told of the plan.
	reported Action = "reported"
	// observing is why nothing is taken in observe mode.
	observing = "observe mode"
)

func (p *pod) reclaimed() bool { return p.Progress.Stage >= reclaimedStage }

func (p *pod) pending() bool {
	return !p.Progress.Since.IsZero() && (!p.reclaimed() || len(p.Progress.Left) > 0)
}

func (p *pod) held() (held []string) {
	for _, h := range p.leaked {
		held = append(held, h.String())
	}
	switch {
	case p.active():
		return append(held, "everything: "+p.whyUntouchable())
	case p.reclaimed() || len(p.Progress.Held) > 0 || len(p.Progress.Done) > 0:
		return append(held, p.Progress.Held...)
	}
	return append(held, "everything: the kubelet gets first go, for --reclaim-grace")
}

func (p *pod) stuck() (stuck []string) {
	for _, h := range p.leaked {
		if h.Why != observing {
			stuck = append(stuck, h.String())
		}
	}
	connected := p.node.Kubelet.State == KubeletConnected
	if p.running() && (!connected || p.has((*Record).isMissing)) && (p.gone() || p.APIPhase.Terminal() || p.lastSidecar() != nil) {
		stuck = append(stuck, "everything: "+p.whyUntouchable())
	}
	if connected && p.gone() && p.reclaimed() {
		for _, what := range p.Progress.Left {
			stuck = append(stuck, what+": the kubelet has not removed it, and so keeps the pod's directory")
		}
	}
	return append(stuck, p.Progress.Stuck...)
}

// Task is the reclaiming of one spell in which a pod is inactive.
type Task struct {
	// Since is when the spell began. The kubelet's grace runs from then.
	Since    time.Time
	revision int
}

// Task returns the pod's task, if it is inactive and still holds something, if only for the kubelet to remove.
func (p *Pod) Task() (Task, bool) { return Task{p.pod.Progress.Since, p.pod.revision}, p.pod.pending() }

// IsIdle reports whether no call about the pod is in flight.
func (p *Pod) IsIdle() bool { return len(p.pod.calls) == 0 }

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
	if volumes, known := in.Holdings[TearDownVolumes]; known {
		s.Progress.Left = nil
		for _, h := range volumes {
			if h.Foreign {
				s.Progress.Left = append(s.Progress.Left, h.Name)
			}
		}
	}
	s.Progress.Done = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Progress.Done, in.Done))))
	if s.reclaimed() {
		return // the try was only to see whether the kubelet has done its part
	}
	p := &Pod{*s.pod}
	actions, holds := p.Plan(in.Policy, in.Holdings)
	more, wouldTake := in.unfinished(actions)
	s.Progress.Held, s.Progress.Stuck = nil, nil
	for _, h := range append(holds, more...) {
		h.Why = cmp.Or(in.Failed[Action(h.What)], h.Why)
		if s.Progress.Held = append(s.Progress.Held, h.String()); in.isStuck(h) {
			s.Progress.Stuck = append(s.Progress.Stuck, h.String())
		}
	}
	s.Progress.Stage = when(len(s.Progress.Held) == 0 && len(s.leaked) == 0, reclaimedStage)

	switch {
	case in.Policy.Observe && len(actions) > 0 && !slices.Contains(s.Progress.Done, reported):
		s.Progress.Done = append(s.Progress.Done, reported)
		s.note(EventReclaimed, "left alone, in observe mode: "+cmp.Or(strings.Join(wouldTake, "; "), "there is nothing to take"))
	case !in.Policy.Observe && s.reclaimed():
		s.note(EventReclaimed, cmp.Or(when(s.Progress.GaveBack != nil, fmt.Sprint("gave back ", s.Progress.GaveBack)), "all was gone already"))
		for r := range s.all {
			if s.gone() && !s.isTombstone(r) {
				r.Wire = nil
			}
		}
	}
}

// unfinished says what has become of the actions that are still planned after the try.
func (in ReclaimTried) unfinished(actions []Action) (holds []Hold, things []string) {
	for _, action := range actions {
		if failure := in.Failed[action]; failure != "" {
			holds = append(holds, Hold{string(action), failure})
			continue
		}
		before := len(holds)
		for _, h := range in.Holdings[action] {
			if h.releasable() {
				holds, things = append(holds, Hold{h.Name, cmp.Or(when(in.Policy.Observe, observing), "it is still there")}), append(things, h.Name)
			}
		}
		if len(holds) == before && !in.Policy.Observe {
			holds = append(holds, Hold{string(action), "being reclaimed"})
		}
	}
	return holds, things
}

// isStuck tells a hold that someone must act on from one that is by a setting, or follows from another.
func (in ReclaimTried) isStuck(hold Hold) bool {
	for _, found := range in.Holdings {
		if slices.ContainsFunc(found, func(h Holding) bool { return hold == Hold{h.Name, h.whyStuck()} }) {
			return true
		}
	}
	return in.Failed[Action(hold.What)] != ""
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
