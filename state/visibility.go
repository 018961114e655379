package state

import (
	"time"
)

// A lost record that is evidence has a tombstone. A removal through the proxy narrows who sees that:
//
//	visible ──a client removes it──▶ hiddenFromClients ◀──a kubelet is refused──┐
//	   │                                    │                                   │
//	   └───────a kubelet removes it─────────┴─▶ visibleUntilReported ◀──▶ hiddenFromKubelet
//
// If the removal fails, the record's next status makes it visible again.
type visibility int

const (
	visible visibility = iota
	// hiddenFromClients is still shown to every kubelet.
	hiddenFromClients
	// visibleUntilReported is still shown to the kubelet that removed it. That comes milliseconds after a container dies
	// in an eviction, and the pod worker would then find nothing, and report 137 or run the container again.
	visibleUntilReported
	// hiddenFromKubelet is shown only to later kubelet processes.
	hiddenFromKubelet
)

// reportWait is how long a removed record stays visible once it is not needed: several of the kubelet's relists and syncs.
const reportWait = 30 * time.Second

// removal is a record's visibility, with the kubelet process that removed it, and when visibleUntilReported ends if that is known.
type removal struct {
	visibility visibility
	by         Caller
	until      time.Time
}

// Hidden reports whether the record was removed through the proxy.
func (r *Record) Hidden() bool { return r.removal.visibility != visible }

func (r *Record) removedByKubelet() bool { return r.removal.by != Other }

// nextKubelet stands for a kubelet process that has removed nothing.
const nextKubelet Caller = "next"

// shows reports whether the caller sees a tombstone for r, if the runtime lacks it.
func (p *pod) shows(r *Record, to Caller) bool {
	switch {
	case !r.evidence || r.Wire == nil || p.deleted():
		return false
	// A tombstone says that the container ran and has ended. Neither may be known to be false, or about to be.
	case r.presence == missingButAlive || p.awaitsStart(r) || p.runsAgain(r) || p.mayBackOff(r, to):
		return false
	case r.Hidden() && (to == Other || p.gone() || p.APIPhase.Terminal() || p.inferred(r)):
		return false
	case r.removal.visibility == hiddenFromKubelet && r.removal.by == to:
		return false
	}
	return !p.onlyInitRan()
}

// deleted reports whether no kubelet has a use for the pod's evidence. A pod that
// no kubelet owns keeps its tombstones until a client removes them.
func (p *pod) deleted() bool { return p.gone() && p.owned() }

// onlyInitRan reports whether the runtime lost a pod before its real work
// began. Shown that, a kubelet would leave a Never pod Pending for ever.
func (p *pod) onlyInitRan() bool {
	remains := func(r *Record) bool { return r.isReady() || r.isRun() && !r.Lost() }
	if p.Spec == nil || p.has(remains) || !p.has((*Record).isRun) {
		return false
	}
	return !p.has(func(r *Record) bool { return r.isRun() && (p.isMain(r) || p.isInit(r) && r.failed()) })
}

// inferred reports whether r is an init container whose success the kubelet
// works out by itself, from a main container that followed. Kubelets that have
// the Pods API do, and node conformance demands that they be left to.
func (p *pod) inferred(r *Record) bool {
	return p.InPodsAPI && p.isInit(r) && r.initialized() && p.has(func(o *Record) bool {
		return o.isRun() && o.SandboxID == r.SandboxID && p.isMain(o) && (!o.Lost() || !p.runsAgain(o))
	})
}

// hide honours a removal through the proxy.
func (s *step) hide(r *Record, by Caller) {
	if r.evidence && !s.deleted() {
		s.sync(BeforeForwarding) // or a crash would leave it looking pruned
	}
	if by == Other {
		r.removal.visibility = max(r.removal.visibility, hiddenFromClients)
		return
	}
	if r.removal.by != by { // a removal that is repeated must not keep the record in sight for ever
		r.removal = removal{visibility: visibleUntilReported, by: by}
	}
	// A kubelet that collects a finished container has seen it. If it asks
	// for that container again, it has forgotten, and is not insisting.
	if r == s.finished(r.Name) {
		s.Valves = nil
	}
}

// hideRemoved comes with a new sandbox: what the kubelet has removed, it has cleared for that.
func (s *step) hideRemoved() {
	for r := range s.all {
		if r.removedByKubelet() {
			r.removal = removal{visibility: hiddenFromKubelet, by: r.removal.by}
		}
	}
}

// showRemoved comes with a refusal, as the kubelet must see why.
func (s *step) showRemoved() {
	for r := range s.all {
		if r.removedByKubelet() {
			r.removal = removal{visibility: hiddenFromClients}
		}
	}
}

// stillNeeds reports whether a kubelet that lacked r would misreport the pod, or run r again.
func (p *pod) stillNeeds(r *Record) bool {
	_, terminal := p.specVerdict()
	if p.isInit(r) {
		// Before 1.37, only a main container that runs tells the kubelet that the pod is initialised.
		return (!terminal || p.ListedIn != "") && !p.has(func(o *Record) bool { return o.runs() && p.isMain(o) })
	}
	// The result of a pod of the API server's is reported once that has it as terminal.
	unreported := p.running() || p.ListedIn != ""
	return r == p.finished(r.Name) && (unreported || !terminal) || r.cause != ownExit && unreported
}

// settleVisibility works out which of the records that a kubelet has removed it still sees.
func (s *step) settleVisibility() {
	// To restart all of a pod's containers the kubelet removes them, and waits to see none.
	over := s.gone() || s.APIPhase.Terminal() || s.Spec != nil && s.Spec.RestartsAll
	for r := range s.all {
		if !r.removedByKubelet() {
			continue
		}
		hidden := removal{visibility: hiddenFromKubelet, by: r.removal.by}
		// The kubelet removes a sandbox only once it is done with all that was in it.
		switch sandbox := s.record(r.SandboxID); {
		case !r.isRun() || over || sandbox != nil && sandbox.removedByKubelet():
			r.removal = hidden
		case s.stillNeeds(r):
			r.removal = removal{visibility: visibleUntilReported, by: r.removal.by}
		case r.removal == hidden:
		case r.removal.until.IsZero():
			r.removal.until = s.now.Add(reportWait)
		case !s.now.Before(r.removal.until):
			r.removal = hidden
		}
	}
}
