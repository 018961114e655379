package state

import (
	"slices"
	"time"
)

// The kubelet removes a container milliseconds after it dies in an eviction, and
// its collector may come before its first look. Its pod worker then finds nothing,
// and reports 137 or runs the container again. So it goes on seeing what it has
// removed for as long as it needs it, and a little longer.

// arrivalWait is several of the kubelet's relists and syncs.
const arrivalWait = 30 * time.Second

// stillNeeds reports whether a kubelet that lacked r would misreport the pod, or run r again.
func (p *pod) stillNeeds(r *Record) bool {
	_, terminal := p.specVerdict()
	if p.Spec != nil && slices.Contains(p.Spec.Init, r.Name) {
		// Before 1.37, only a main container that runs tells the kubelet that the pod is initialised.
		return (!terminal || p.ListedIn != "") && !p.has(func(o *Record) bool { return o.runs() && slices.Contains(p.Spec.Main, o.Name) })
	}
	// The result of a pod of the API server's has arrived once that has it as terminal.
	unreported := p.running() || p.ListedIn != ""
	return r == p.finished(r.Name) && (unreported || !terminal) || r.cause != ownExit && unreported
}

// awaitArrival works out which of the records that a kubelet has removed it still sees.
func (s *step) awaitArrival() {
	// To restart all of a pod's containers the kubelet removes them, and waits to see none.
	over := s.gone() || s.APIPhase.Terminal() || s.Spec != nil && s.Spec.RestartsAll
	for r := range s.all {
		if !r.Hidden() {
			r.arriving, r.arrivesBy = false, time.Time{}
			continue
		}
		// The kubelet removes a sandbox only once it is done with all that was in it.
		switch sandbox := s.record(r.SandboxID); {
		case !r.isRun() || !r.hiddenByKubelet() || over || sandbox != nil && sandbox.hiddenByKubelet():
			r.arriving, r.arrivesBy = false, time.Time{}
		case s.stillNeeds(r):
			r.arriving, r.arrivesBy = true, time.Time{}
		case r.arriving && r.arrivesBy.IsZero():
			r.arrivesBy = s.now.Add(arrivalWait)
		case r.arriving && !s.now.Before(r.arrivesBy):
			r.arriving, r.arrivesBy = false, time.Time{}
		}
	}
}
