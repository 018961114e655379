package state

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// A reboot, or the end of a pause process, can fall between any two steps of a
// pod's start. The kubelet gives a Never pod no new sandbox once it sees any
// container of it, and calls it Pending while another waits. So it hangs.

// A container that could no longer be started shows as the runtime shows one whose start failed.
const (
	neverStartedCode   = 128
	neverStartedReason = "NeverStarted"
)

// repairs returns what a pod needs to go on, or to end. There are none while a kubelet may be starting it behind the proxy's back.
func (p *pod) repairs(policy Policy) (neverStarted []Status, discard []Record) {
	if policy.Observe {
		return nil, nil
	}
	return p.neverStarted(), p.copies(p.discardable)
}

func (p *pod) repairable() bool {
	return p.owned() && !p.Ignore && !p.gone() && !p.APIPhase.Terminal() && !p.bypassing()
}

// discardable picks a container that was only created, in a sandbox that is now dead. Besides the hang, a kubelet before 1.35
// takes one for proof that all init containers have run.
func (p *pod) discardable(r *Record) bool {
	if r.Kind != Container || r.started() || r.Lost() || r.stale || p.inCall(r) || !p.repairable() {
		return false
	}
	sandbox := p.record(r.SandboxID)
	return sandbox != nil && sandbox.State == Exited
}

func (p *pod) neverStarted() (waiting []Status) {
	spec, sandbox := p.decidingSpec(), p.newestSandbox()
	if spec == nil || spec.Policy != Never || sandbox == nil || sandbox.isReady() || !p.repairable() || p.node.Kubelet.State != KubeletConnected {
		return nil
	}
	// A kubelet that has stopped the sandbox itself is ending the pod, and has its own word for what waits.
	if _, terminal := p.specVerdict(); terminal || sandbox.cause != ownExit || p.starting() || p.running() || p.has(p.discardable) {
		return nil
	}
	if !p.has(func(r *Record) bool { return r.isRun() && (!r.Lost() || p.isTombstone(r)) }) {
		return nil // it starts afresh
	}
	unrun := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return p.latest(name) != nil })
	}
	names := unrun(spec.Main)
	if init := unrun(spec.Init); len(names) == len(spec.Main) {
		if p.has(func(r *Record) bool {
			return r.isRun() && p.isInit(r) && (r.ExitCode != 0 || r.lostWhileRunning())
		}) {
			return nil // that fails the pod
		}
		names = append(unrun(spec.Sidecars), names...) // a sidecar that waits keeps the pod Pending too
		if len(init) > 0 {
			names = init[:1]
		}
	}
	for _, name := range names {
		waiting = append(waiting, Status{
			Kind: Container, ID: fmt.Sprintf("%x", sha256.Sum256([]byte(sandbox.ID+"/"+name))), SandboxID: sandbox.ID, Name: name,
			State: Exited, ExitCode: neverStartedCode, Reason: neverStartedReason,
		})
	}
	return waiting
}

// NeverStarted gives tombstones to the containers in [Work.NeverStarted], which fails their pod.
type NeverStarted struct {
	// Statuses are those, each with its CreatedAt and Wire.
	Statuses []Status
}

func (in NeverStarted) apply(s *step) {
	waiting := s.neverStarted()
	for _, status := range in.Statuses {
		if slices.ContainsFunc(waiting, func(w Status) bool { return w.ID == status.ID }) {
			r := s.insert(len(s.Records), status)
			r.presence, r.start = lost, startKnown
			s.sync(BeforeReplying)
			s.note(EventStranded, "container "+r.Name+" can no longer be started, as its sandbox has ended")
		}
	}
}

// stops counts one kubelet's stops of a sandbox that has ended, since it last asked for a new one.
type stops struct {
	by Caller
	n  int
}

// stopsOfAHungPod is more than a pod that ends gets: one as the kubelet sees its sandbox die, and one as it ends the pod.
const stopsOfAHungPod = 3

// watchHang is for a pod that gets no NeverStarted container: its spec is unknown, or a lost container may still run.
// The kubelet stops the sandbox of a hung pod at each sync. If it is shown nothing, it starts the pod afresh,
// and if an init container has no result, it fails the pod.
func (s *step) watchHang(c Call) {
	sandbox := s.newestSandbox()
	shown := func(r *Record) bool { return r.Kind == Container && r.Lost() && s.shows(r, c.Caller) }
	corrected := func(r *Record) bool { return r.isRun() && !r.Lost() && r.CorrectedFrom != "" && r.ExitCode == 0 }
	unproven := s.has(func(r *Record) bool { return r.presence == missing })
	if c.Verb != Stop || c.Caller == Other || s.policy.Observe || s.decidingSpec() != nil && !unproven || s.APIPhase.Terminal() ||
		sandbox == nil || sandbox.ID != c.Target || !s.has(shown) && !s.has(corrected) {
		return
	}
	if !sandbox.tornDown && !sandbox.Lost() {
		return // the kubelet repeats a stop that fails, whatever it makes of the pod
	}
	if s.stops.by != c.Caller {
		s.stops = stops{by: c.Caller}
	}
	if s.stops.n++; s.stops.n < stopsOfAHungPod {
		return
	}
	for r := range s.all {
		if corrected(r) {
			s.withdrawExit(r)
		}
	}
	if s.has(shown) {
		s.retire(func(r *Record) bool { return r.Kind == Container && r.Lost() })
		s.sync(BeforeForwarding)
		s.note(EventStranded, "dropped its tombstones, as the kubelet neither ends it nor starts it again")
	}
}
