package state

import (
	"maps"
	"slices"
)

// The kubelet's back-off needs the dead container, so an operator removes that to
// have a crash-looping one started at once. A tombstone would keep it waiting, and
// would protect nothing: the container runs again either way.

// runsAgain reports whether the kubelet is going to restart r's container, whatever it is shown.
// Once the sandbox has stopped, the kubelet may need r to work out how the pod ended.
func (p *pod) runsAgain(r *Record) bool {
	if r.Kind != Container || !p.goesOn() {
		return false
	}
	code, _, _ := r.Result()
	spec := p.decidingSpec()
	switch {
	case spec == nil:
		return p.restartedAfterSuch(r)
	case slices.Contains(spec.Sidecars, r.Name):
		_, terminal := p.specVerdict()
		return !terminal
	case slices.Contains(spec.Init, r.Name):
		return spec.Policy != Never && !r.initialized()
	case slices.Contains(spec.Main, r.Name):
		return spec.Policy == Always || spec.Policy == OnFailure && code != 0
	}
	return false // an ephemeral container never does
}

// goesOn reports whether the pod has a ready sandbox that the kubelet has not asked to stop.
func (p *pod) goesOn() bool {
	sandbox := p.newestSandbox()
	return sandbox != nil && sandbox.isReady() && sandbox.cause == ownExit
}

// initialized reports whether r is a run that the kubelet takes for an init container's success.
func (r *Record) initialized() bool {
	return r.State == Exited && r.ExitCode == 0 && r.Reason != oomReason
}

// Restarted is the kinds of ending after which a kubelet has restarted a container.
type Restarted struct {
	Success bool `json:"success,omitempty"`
	// Failures counts up to two.
	Failures int `json:"failures,omitempty"`
	// Stop says little of the policy: a new image restarts a container under any.
	Stop bool `json:"stop,omitempty"`
	// Code is that of the last failure, and By is the last such kubelet.
	Code int32  `json:"code,omitempty"`
	By   Caller `json:"by,omitempty"`
}

func (p *pod) restartedAfterSuch(r *Record) bool {
	after := p.Restarts[r.Name]
	switch code, _, _ := r.Result(); {
	case p.Spec != nil: // it may have a rule for each code
		return after.Success && code == 0 || after.Failures > 0 && code == after.Code
	case r.StoppedBy != "":
		return after.Success || after.Failures > 0 || after.Stop
	}
	return after.Success || after.Failures > 0 && !r.initialized()
}

// mayBackOff is for the first success of a container that has failed again and again. With no spec nothing
// tells whether it runs again. A back-off is in one kubelet's memory, so a tombstone holds up no other.
func (p *pod) mayBackOff(r *Record, in Caller) bool {
	after := p.Restarts[r.Name]
	return p.Spec == nil && r.Kind == Container && p.goesOn() && after.Failures > 1 && in != Other && in == after.By
}

// learnRestart takes in a kubelet's request for a container. If that kubelet sees
// an ended run of it in the same sandbox, it is restarting it knowingly.
func (s *step) learnRestart(c Call) {
	r := s.latest(c.Name)
	if r == nil || c.Caller == Other || r.SandboxID != c.Target || r.State != Exited || r.Lost() && !s.shows(r, c.Caller) {
		return
	}
	after := s.Restarts[c.Name]
	switch after.By = c.Caller; {
	case r.StoppedBy != "" || r.cause != ownExit && r.initialized():
		after.Stop = true
	case r.initialized():
		after.Success = true
	default:
		after.Failures, after.Code = min(2, after.Failures+1), r.ExitCode
	}
	s.noteRestarted(c.Name, after)
}

func (s *step) noteRestarted(name string, after Restarted) {
	if s.Restarts[name] != after {
		s.Restarts = maps.Collect(maps.All(s.Restarts))
		s.Restarts[name] = after
	}
}

// resets takes in a removal with which the kubelet restarts all of a pod's
// containers. It then waits until it sees none. With no spec the sign is the
// container's log, which the kubelet deletes first for any other removal.
func (s *step) resets(c Call) {
	if c.LogKept && c.Caller != Other && s.Spec == nil && s.goesOn() {
		s.retire(func(r *Record) bool { return r.Kind == Container && r.lostForGood() })
		s.sync(BeforeReplying)
	}
}

// mayBeResetUnseen reports whether the runtime's loss of r, if that is news, may be such a removal by a kubelet that
// bypassed the proxy. It may have done so before this process began. The tombstone would then fail the pod.
func (p *pod) mayBeResetUnseen(r *Record) bool {
	restartsAll := p.Spec != nil && p.Spec.RestartsAll && r.Kind == Container && p.goesOn()
	return restartsAll && !r.Lost() && !r.Hidden() && (p.bypassing() || r.revision == 0)
}
