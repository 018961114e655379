package state

import (
	"cmp"
	"strings"
	"time"
)

// Step is one of the four steps of reclaiming, in order.
type Step int

// Reclaimed is the place after the last step.
const (
	StopSandboxes Step = iota
	RemoveRecords
	TearDownVolumes
	RemoveCgroup
	Reclaimed
)

func (s Step) String() string {
	return [...]string{"sandboxes", "containers", "volumes", "cgroup", "reclaimed"}[min(max(s, 0), Reclaimed)]
}

// Progress is how far reclaiming has come. It is reset whenever the pod is
// active, or has more to give back than before.
type Progress struct {
	// Since is when the grace began.
	Since time.Time `json:"since"`
	Next  Step      `json:"next,omitempty"`
	// Held says what the last try could not give back, and why.
	Held []string `json:"held,omitempty"`
	// Left names volumes that only the kubelet's plugins can tear down.
	Left []string `json:"left,omitempty"`
}

// Active is the one definition of a pod that nothing may be taken from: it has
// a container that runs, or there is no proof that it is terminal or gone.
// Seal and run-once are no such proof for a kubelet's pod, since the kubelet
// does not know of them and still counts on its volumes.
func (p *Pod) Active() bool {
	switch {
	case p.starting > 0 || p.Runs():
		return true
	case p.Gone() || p.APIPhase.Terminal():
		return false
	case p.Owned():
		_, terminal := p.bySpec()
		return !terminal
	}
	return !p.Sealed && !p.ranOnce()
}

// Reclaimed reports whether the pod has given back all that it held.
func (p *Pod) Reclaimed() bool { return p.Progress.Next == Reclaimed }

// LosesRecords reports whether reclaiming removes the pod's containers and
// sandboxes. A finished pod that still exists keeps them, for its logs.
func (p *Pod) LosesRecords() bool {
	return p.Gone() || p.APIPhase == Failed && p.APIReason == "Evicted"
}

// KubeletKeeps reports whether the pod's volumes and cgroup are still the
// kubelet's alone: it may run a static pod again whenever it restarts.
func (p *Pod) KubeletKeeps() bool { return p.Static() && !p.Gone() }

// Held says what the pod has not given back, and why.
func (p *Pod) Held() []string {
	switch {
	case p.Runs():
		return []string{"everything: a container runs"}
	case p.Active():
		return []string{"everything: there is no proof that the pod is over"}
	case p.Reclaimed() || len(p.Progress.Held) > 0:
		return p.Progress.Held
	case p.Progress.Next > StopSandboxes:
		return []string{p.Progress.Next.String() + ": being reclaimed"}
	}
	return []string{"everything: the kubelet gets first go, for --reclaim-grace"}
}

// SameTask reports whether work that began on the pod as it was still holds.
func (p *Pod) SameTask(was *Pod) bool {
	return !p.Active() && p.Progress.Since.Equal(was.Progress.Since)
}

// Advance records how far reclaiming has come, and what stands in its way.
func (p *Pod) Advance(next Step, held, left []string) {
	p.Progress = Progress{Since: p.Progress.Since, Next: next, Held: held, Left: left}
	if !p.Reclaimed() {
		return
	}
	p.note(EventReclaimed, "it holds nothing more")
	if p.Gone() {
		for r := range p.All {
			if !p.IsTombstone(r) {
				r.Status = nil
			}
		}
	}
}

// Observed is Advance for observe mode, which only looks. What the pod holds
// when its grace is over is noted once, as what would have been reclaimed.
func (p *Pod) Observed(held, left []string) {
	if len(p.Progress.Held) == 0 {
		p.note(EventReclaimed, "left alone, in observe mode: "+cmp.Or(strings.Join(held, "; "), "it holds nothing"))
	}
	p.Progress.Held, p.Progress.Left = held, left
	if len(held) == 0 {
		p.Progress.Next = Reclaimed
	}
}

// Expired reports whether the record may be dropped. Besides gone pods, that
// takes in those of which no trace is left anywhere, though no proof came that
// they are gone. In observe mode nothing waits to be reclaimed.
func (p *Pod) Expired(now time.Time, retention time.Duration, observe bool) bool {
	if p.starting > 0 || p.Has(isPresent) {
		return false
	}
	if p.Gone() {
		return (p.Reclaimed() || observe) && now.Sub(p.GoneAt) >= retention
	}
	traced := p.Housed() || p.sight.API != nil || p.sight.Local != nil ||
		p.Has(func(r *Record) bool { return p.Shows(r, Other) })
	return !traced && now.Sub(p.lastEvent()) >= max(retention, minAbandoned)
}

// minAbandoned keeps a short retention from dropping a pod whose source or
// directory is only out of sight for a while.
const minAbandoned = time.Hour

func (p *Pod) lastEvent() time.Time {
	if n := len(p.History); n > 0 {
		return p.History[n-1].Time
	}
	return p.Born
}
