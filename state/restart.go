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
		return p.Restarts[r.Name] == Always || p.Restarts[r.Name] == OnFailure && (code != 0 || r.cause != ownExit)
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
	return r.State == Exited && r.ExitCode == 0 && r.Reason != "OOMKilled"
}

// learnRestart takes in a kubelet's request for a container. If that kubelet sees
// an ended run of it in the same sandbox, it is restarting it knowingly.
func (s *step) learnRestart(c Call) {
	r := s.latest(c.Name)
	if r == nil || c.Caller == Other || r.SandboxID != c.Target || r.State != Exited || r.Lost() && !s.shows(r, c.Caller) {
		return
	}
	if r.cause == ownExit && r.initialized() {
		s.restartsAtLeast(c.Name, Always)
	} else {
		s.restartsAtLeast(c.Name, OnFailure)
	}
}

func (s *step) restartsAtLeast(name string, policy RestartPolicy) {
	if known := s.Restarts[name]; known != Always && known != policy {
		s.Restarts = maps.Collect(maps.All(s.Restarts))
		s.Restarts[name] = policy
	}
}

// resets takes in a removal with which the kubelet restarts all of a pod's
// containers. It then waits until it sees none. With no spec the sign is the
// container's log, which the kubelet deletes first for any other removal.
func (s *step) resets(c Call) {
	if c.LogKept && c.Caller != Other && s.Spec == nil && s.goesOn() {
		s.retire(func(r *Record) bool { return r.Kind == Container && r.presence == lost })
		s.sync(BeforeReplying)
	}
}
