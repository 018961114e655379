package state

import (
	"cmp"
	"fmt"
	"slices"
)

// Refusal is the guard's no.
type Refusal struct {
	// Message names the pod, the reason and the way out.
	Message string
	// ByAPI asks for a fresh read from the API server, on whose word it rests.
	ByAPI bool
}

// objection is a reason to refuse a sandbox or, if one is named, a container.
type objection struct {
	container, why string
	// evidence is the run that the caller has forgotten. It is nil if the pod is
	// terminal on the word of the API server, the operator or its own annotation.
	evidence *Record
}

func (s *step) runSandbox(c Call) {
	born := s.Born
	s.stops = stops{} // even if it is refused
	if s.owned() && s.gone() {
		s.ListedIn = "" // the call outranks the old proof: it takes a new one to make the pod gone again
		s.comeBack("the kubelet asks for a sandbox")
	}
	if c.Caller != Other && c.ConfigSeen != "" {
		if s.static() && s.ConfigSeenBy == c.Caller && s.ConfigSeen != c.ConfigSeen {
			s.newLife("the kubelet has seen its manifest anew")
		}
		s.ConfigSeen, s.ConfigSeenBy = c.ConfigSeen, c.Caller
	}
	newest := s.newestSandbox()
	above := newest == nil || c.Attempt > newest.Attempt

	o := s.whyTerminal("", c.Caller)
	if run := s.showableRun("", c.Caller); o == nil && run != nil && !s.onlyInitRan() &&
		(!above && s.canShow(newest, c.Caller) || c.Caller == Other && s.has(clearedByKubelet)) {
		o = &objection{why: fmt.Sprintf("it has run before, which a request for attempt %d does not take into account", c.Attempt), evidence: run}
	}
	if o != nil && !c.Pod.Ignore && s.refuse(c, *o) {
		return
	}

	s.comeBack("a sandbox is asked for")
	s.watchRepeats()
	first := s.untroubled == Maybe && c.Attempt == 0 && len(s.Records) == 0 && s.Cgroup == "" && c.Cgroup != ""
	s.untroubled = cmp.Or(when(first, Yes), No)
	s.describe(c)
	s.hideRemoved()
	s.effects.NeedsSpec = s.Origin == FromAPI && s.Spec == nil && s.node.NodeUID == ""
	// A new sandbox runs every init container again. Say that init2 is pruned while
	// init1 runs for the second time: its old tombstone would make the kubelet skip it.
	unseen := s.unseenBy(c.Caller)
	if s.retire(func(r *Record) bool { return unseen(r) || s.isInit(r) && !r.MayRun() || r.Lost() && !above }) || !s.Born.Equal(born) {
		s.sync(BeforeForwarding)
	}
	s.Valves, s.Forgotten = nil, false
	s.note("sandbox", fmt.Sprintf("attempt %d asked for", c.Attempt))
}

// describe takes in what only RunPodSandbox tells.
func (s *step) describe(c Call) {
	s.identify(c.Pod)
	s.Cgroup, s.LogDir = cmp.Or(c.Cgroup, s.Cgroup), cmp.Or(c.LogDir, s.LogDir)
}

func clearedByKubelet(r *Record) bool { return r.evidence && r.Lost() && r.removedByKubelet() }

func (s *step) createContainer(c Call) {
	if s.owned() && s.gone() {
		s.ListedIn, s.Dir = "", Dir{}
		s.markBack("the kubelet asks for a container")
	}
	if s.refuseContainer(c, c.Target, c.Name) {
		return
	}
	s.learnRestart(c)
	if s.watchRepeats(); s.retire(s.unseenBy(c.Caller)) {
		s.sync(BeforeForwarding)
	}
}

func (s *step) startContainer(c Call) {
	r := s.record(c.Target)
	// In observe mode the refusal was noted when the container was created.
	if r == nil || !s.policy.Observe && s.refuseContainer(c, r.SandboxID, r.Name) {
		return
	}
	s.retire(s.unseenBy(c.Caller))
	if r.State == Created && !r.Lost() {
		r.start, r.Boot = startUnknown, s.node.Boot
		s.note("started", r.String())
	}
	s.effects.Carry = s.carries(c, r)
	s.sync(BeforeForwarding) // the intent is on disk before the container can run
}

// refuseContainer reports whether it has refused the call.
func (s *step) refuseContainer(c Call, sandboxID, name string) bool {
	if s.Ignore {
		return false
	}
	o := s.whyTerminal(name, c.Caller)
	if r := s.finished(name); o == nil && r != nil && s.canShow(r, c.Caller) {
		o = &objection{name, fmt.Sprintf("%s, and restart policy %s forbids another run", ending(r), s.Spec.Policy), r}
	}
	if r, spec := s.latest(name), s.decidingSpec(); o == nil && spec != nil && slices.Contains(spec.Init, name) &&
		r != nil && r.SandboxID == sandboxID && r.initialized() && r.Lost() && s.canShow(r, c.Caller) {
		o = &objection{name, "it has succeeded in this sandbox", r}
	}
	if r := s.carriedRun(sandboxID, name); o == nil && r != nil && s.canShow(r, c.Caller) {
		o = &objection{name, "an earlier start of it has gone through", r}
	}
	if o == nil && s.isCarrying(name) {
		return s.noteRefusal(c, objection{container: name, why: "an earlier start of it is still going on"})
	}
	if o == nil && slices.ContainsFunc(s.calls, func(other call) bool { return other.tearsDown() && other.Target == sandboxID }) {
		return s.noteRefusal(c, objection{container: name, why: "its sandbox is being stopped"})
	}
	return o != nil && s.refuse(c, *o)
}

func (p *pod) whyTerminal(container string, to Caller) *objection {
	v := p.verdict()
	o := &objection{container: container, why: fmt.Sprintf("it is %s by %s: %s", v.Phase, v.Source, v.Reason)}
	if p.APIPhase.Terminal() || p.Sealed || p.ranOnce() {
		return o
	}
	if o.evidence = p.showableRun(container, to); v.Phase.Terminal() && o.evidence != nil {
		return o
	}
	return nil
}

// showableRun returns the run that best tells a caller what it has forgotten:
// that of the container that it asks for if there is one, or else the newest.
func (p *pod) showableRun(container string, to Caller) *Record {
	own := p.latest(container)
	return p.newest(func(r *Record) bool { return r.isRun() && (own == nil || own == r) && p.canShow(r, to) })
}

// canShow reports whether a refusal could put r before the caller. A kubelet that
// is refused and shown nothing would only ask again. Any other client is a person's
// or a script's, which the refusal itself tells, so the kubelet's view stands in.
func (p *pod) canShow(r *Record, to Caller) bool {
	if to != Other || !p.mayBeKubelet(to) {
		to = nextKubelet
	}
	return !r.Lost() || !p.owned() || p.shows(r, to)
}

// mayBeKubelet gives any client the benefit of the doubt while a kubelet runs
// that the proxy cannot tell from the others.
func (p *pod) mayBeKubelet(c Caller) bool {
	return c != Other || p.owned() && p.node.Kubelet.State == KubeletUnknown
}

// refuse shows the evidence and says no, unless the valve opens. It reports whether the call is refused.
func (s *step) refuse(c Call, o objection) bool {
	if o.evidence != nil && !s.policy.Observe && s.mayBeKubelet(c.Caller) && s.insists(c.Caller, o) {
		s.watchRepeats()
		if c.Caller != Other {
			s.Overruled, s.Valves = true, nil
		}
		s.note(EventLetThrough, fmt.Sprintf("%s: the kubelet saw the evidence and asked %d more times, though %s", o.subject(), valveAsks, o.why))
		return false
	}
	if c.Caller != Other {
		s.showRemoved()
	}
	return s.noteRefusal(c, o)
}

func (s *step) noteRefusal(c Call, o objection) (refused bool) {
	s.Refusals++
	if s.policy.Observe {
		s.note(EventRefused, fmt.Sprintf("%s (forwarded, in observe mode): %s", o.subject(), o.why))
		return false
	}
	s.note(EventRefused, o.subject()+": "+o.why)
	s.countRefusal(c, o)
	s.effects.Refusal = &Refusal{
		Message: fmt.Sprintf("cri-ledger refused %s of pod %s: %s; to let it run again: cri-ledger forget %s", o.subject(), s.pod, o.why, s.UID),
		ByAPI:   s.APIPhase.Terminal(),
	}
	return true
}

func (o objection) subject() string {
	if o.container == "" {
		return "a new sandbox"
	}
	return "container " + o.container
}
