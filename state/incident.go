package state

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Most prunes harm nothing. An incident is one after which a stock kubelet runs a
// finished container again or misreports it. These rules only count: nothing
// else follows from them. Where they cannot tell, there is no incident.

// Harm is the kind of an incident.
type Harm string

// The two kinds.
const (
	SecondRun   Harm = "second run"
	WrongResult Harm = "wrong result"
)

// Incident is harm to one container, which was prevented or else happened.
type Incident struct {
	Time      time.Time `json:"time"`
	Container string    `json:"container"`
	Harm      Harm      `json:"harm"`
	Prevented bool      `json:"prevented,omitempty"`
	Detail    string    `json:"detail"`
	// JobRetries marks a wrong result that made a Job's pod fail, though it had succeeded.
	JobRetries bool `json:"jobRetries,omitempty"`
}

// report keeps one incident of each kind for a container. Harm that happens takes the place of harm that was put off.
func (s *step) report(in Incident) {
	if s.reported(in) {
		return
	}
	in.Time = s.now
	s.Incidents = slices.DeleteFunc(slices.Clone(s.Incidents), func(o Incident) bool { return o.Container == in.Container && o.Prevented })
	s.Incidents = append(s.Incidents, in)
	s.effects.Incidents = append(s.effects.Incidents, in)
	s.note(EventKind(string(in.Harm)+when(in.Prevented, " prevented")), in.Detail)
}

func (p *pod) reported(in Incident) bool {
	return slices.ContainsFunc(p.Incidents, func(o Incident) bool {
		return o.Container == in.Container && (in.Prevented || !o.Prevented && o.Harm == in.Harm)
	})
}

// isFinal reports whether r is a run that ought to be its container's last. With no
// spec, the sign is a kubelet that stopped the sandbox once all had exited by themselves.
func (p *pod) isFinal(r *Record) bool {
	if !r.isRun() || r.State != Exited {
		return false
	}
	if p.Spec != nil {
		return r == p.finished(r.Name)
	}
	sandbox := p.newestSandbox()
	return sandbox != nil && sandbox.ID == r.SandboxID && sandbox.cause != ownExit &&
		!p.has(func(o *Record) bool { return o.isRun() && (o.MayRun() || o.cause != ownExit) })
}

// watchRepeats comes as a sandbox or container is asked for, which may retire the evidence.
func (s *step) watchRepeats() {
	for r := range s.all {
		if r.forgotten() && s.isFinal(r) && !slices.Contains(s.Final, r.Name) {
			s.Final = append(slices.Clip(s.Final), r.Name)
		}
	}
}

func (s *step) countRepeat(r *Record) {
	if slices.Contains(s.Final, r.Name) {
		s.report(Incident{Container: r.Name, Harm: SecondRun, Detail: "container " + r.Name + " had finished, and was started again"})
	}
}

func (s *step) countRefusal(c Call, o objection) {
	for r := range s.all {
		if c.Caller != Other && r.forgotten() && s.isFinal(r) && (o.container == "" || o.container == r.Name) {
			s.report(Incident{Container: r.Name, Harm: SecondRun, Prevented: true, Detail: ending(r) + ", and the kubelet asked to run it again"})
		}
	}
}

// countMisreports compares what the API server has of an ended pod with what the runtime said.
func (s *step) countMisreports(api *Listing) {
	for r := range s.all {
		shown, ended := api.ExitCodes[r.Name]
		if ended && r.forgotten() && r.isRun() && r.State == Exited && shown != r.ExitCode && (s.isFinal(r) || r.cause != ownExit) {
			in := Incident{Container: r.Name, Harm: WrongResult, Detail: fmt.Sprintf("%s, and the API server has %d", ending(r), shown)}
			if in.JobRetries = s.failsItsJob(api); in.JobRetries {
				in.Detail += ", so " + s.Owner + " runs the work again, unless it has no retries left"
			}
			s.report(in)
		}
	}
}

// failsItsJob reports whether a Job's pod has succeeded, and only its exit codes make the API server say otherwise.
func (p *pod) failsItsJob(api *Listing) bool {
	own, _ := p.specVerdict()
	return strings.HasPrefix(p.Owner, "Job/") && own.Phase == PodSucceeded && api.Phase == PodFailed && api.Reason == ""
}

// countPrune comes as evidence is lost. A kubelet that bypasses the proxy, as before enable has restarted it, may
// have removed that as a matter of course. And the loss may be noticed late, if the pod is being deleted.
func (s *step) countPrune(r *Record) {
	s.Pruned = s.Pruned || r.Kind == Container && !s.bypassing() && s.Terminating.Since.IsZero()
}

// IsNews reports whether the record is an ended container whose result this kubelet has not read.
func (r *Record) IsNews(to Caller) bool {
	return to != Other && r.isRun() && r.State == Exited && r.ReadBy != to
}

// ResultRead is a container's result that a kubelet got while [Record.IsNews] held.
type ResultRead struct {
	ID            string
	By            Caller
	FromTombstone bool
}

func (in ResultRead) apply(s *step) {
	r := s.record(in.ID)
	if r == nil || !r.IsNews(in.By) {
		return
	}
	r.ReadBy = in.By
	corrected := r.CorrectedFrom != "" && !r.Lost() && !s.policy.Observe
	s.effects.LinkLog = corrected
	prevented := Incident{Container: r.Name, Harm: SecondRun, Prevented: true, Detail: ending(r) + ", which only the ledger could tell the kubelet"}
	wrong := prevented
	wrong.Harm = WrongResult
	switch {
	// A stock kubelet takes the runtime's code for a failure, and runs a container again that is only created.
	case corrected && !s.APIPhase.Terminal() && s.isFinal(r) && r.CorrectedFrom == Exited && s.Spec != nil && s.Spec.Policy == Never:
		if r.ExitCode != lostExitCode {
			s.report(wrong)
		}
	case !in.FromTombstone && !corrected || s.APIPhase.Terminal() || r.Reason == neverStartedReason:
	// The API server has it as running. A kubelet that cannot find it says 137, and fails a Never pod.
	case !corrected && !s.static() && s.Spec != nil && s.Spec.Policy == Never && (s.isFinal(r) && s.verdict().Phase.Terminal() || r.cause != ownExit):
		s.report(wrong)
	case s.isFinal(r):
		s.report(prevented)
	}
}

// preventsUncounted reports whether a tombstone is newly all that keeps the kubelet from
// running a finished container again, in a pod that goes on.
func (s *step) preventsUncounted(r *Record) bool {
	return r.Lost() && !s.policy.Observe && s.node.Kubelet.State == KubeletConnected && s.isFinal(r) && s.shows(r, s.node.Kubelet.Process) &&
		s.verdict().Phase == PodRunning && !s.reported(Incident{Container: r.Name, Prevented: true})
}

// countPrevented comes with a turn, by when the kubelet's lists have had the tombstone.
func (s *step) countPrevented() {
	for r := range s.all {
		if s.preventsUncounted(r) {
			s.report(Incident{Container: r.Name, Harm: SecondRun, Prevented: true, Detail: ending(r) + ", and was lost while its pod went on"})
		}
	}
}
