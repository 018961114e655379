package state

import (
	"maps"
	"slices"
	"time"
)

// A kubelet takes a failed call for the runtime's answer, and acts on it. These
// rules keep it from acting so on a call that was only cut, by the proxy's end or
// its own. They need no ledger, so they hold in observe mode and with none at all.

// Besides these, the rules are about RunSandbox, CreateContainer and StartContainer.
const (
	StopContainer Verb = "StopContainer"
	StopSandbox   Verb = "StopPodSandbox"
	// Hook is the ExecSync of a postStart or preStop hook.
	Hook Verb = "ExecSync"
	// Serve stands for the life of a proxy. When that is cut, so are calls that it had not yet read.
	Serve Verb = "Serve"
)

const (
	// CutMemory is how long a cut call has a bearing, and may go on in the runtime.
	CutMemory = 10 * time.Minute
	// crashWake is how soon after a crash a stop counts as the kubelet's answer to it.
	crashWake = 2 * time.Second
	// staleSync is how long a kubelet may go on acting on a status that has changed.
	staleSync = 30 * time.Second
	// leastGrace is what the kubelet gives a container whose grace period is used up.
	leastGrace = 2 * time.Second
)

// Trace is what is kept of a call outside the process that serves it.
type Trace struct {
	Verb   Verb   `json:"verb"`
	Caller Caller `json:"caller,omitempty"`
	// Target is the id that the request names, or the UID of the pod to run. Name is that of a container to create.
	Target string `json:"target,omitempty"`
	Name   string `json:"name,omitempty"`
	// Attempt is that container's.
	Attempt uint32 `json:"attempt,omitempty"`
	// Timeout is a stop's grace period, or for how long the runtime may be at a start that is cut.
	Timeout time.Duration `json:"timeout,omitempty"`
	Began   time.Time     `json:"began"`
	// Cut is when the call was first found to have lost its proxy or its caller. It is zero while it is served.
	Cut time.Time `json:"cut,omitzero"`
	// Refused marks a call that these rules failed, at the time in Cut.
	Refused bool `json:"refused,omitempty"`
	// Kept marks the life of a proxy whose kubelet's connections outlive it. The calls that it had not read do not fail.
	Kept bool `json:"kept,omitempty"`
}

// GraceLeft returns what to give a stop that is made again, in whole seconds.
func (t Trace) GraceLeft(now time.Time) time.Duration {
	return max(t.Timeout-now.Sub(t.Began).Truncate(time.Second), min(t.Timeout, leastGrace))
}

// Expired reports whether the trace has no bearing any more.
func (t Trace) Expired(now time.Time) bool {
	return now.Sub(t.Cut).Abs() > CutMemory && !t.Cut.IsZero()
}

// Concerns reports whether t may be a reason to refuse the call c.
func (t Trace) Concerns(c Trace) bool {
	if c.Verb == CreateContainer {
		return t.Verb == StartContainer && t.unheardBy(c) && t.mayGoOn(c.Began.Add(-staleSync)) || t.RepeatedBy(c)
	}
	return !t.Cut.IsZero() && (t.Verb == Serve || t.Caller == c.Caller && (t.Verb == Hook || t.Verb == StopContainer))
}

// AfterCut says why the call c must fail, or returns "". containers is the
// runtime's list, by id. If once is set, the refusal must join the traces: it
// then lets the next such call through.
func AfterCut(c Trace, traces []Trace, containers map[string]Status) (why string, once bool) {
	refused := func(verb Verb, target string) (last time.Time) {
		for _, t := range traces {
			if t.Refused && t.Verb == verb && t.Target == target && t.Name == c.Name && t.Cut.After(last) {
				last = t.Cut
			}
		}
		return last
	}
	own := containers[c.Target]
	for _, t := range traces {
		other := containers[t.Target]
		switch news := t.Cut.After(refused(c.Verb, c.Target)); {
		case !t.Concerns(c):

		// The kubelet may count a log file as an attempt, so the runtime takes the second
		// for another name. The first would then be the newer, and pass for the present run.
		// The same attempt is the runtime's to judge, and the first call may never have reached it.
		case t.Verb == CreateContainer:
			made := func(attempt uint32) bool {
				return slices.ContainsFunc(slices.Collect(maps.Values(containers)), func(s Status) bool {
					return s.SandboxID == c.Target && s.Name == c.Name && s.Attempt >= attempt
				})
			}
			if !made(t.Attempt) && c.Attempt != t.Attempt || made(c.Attempt) {
				return "an earlier call is making this container, or has made it", false
			}

		// A container that is being started is listed as created, and the kubelet makes
		// a second of any such. It may still do so after the start, from its cache.
		case c.Verb == CreateContainer:
			if other.SandboxID != c.Target || other.Name != c.Name {
				continue
			}
			if t.Cut.IsZero() || other.State == Created && c.Began.Sub(t.Began) < t.Timeout {
				return "an earlier start of this container is still going on", false
			}
			if news && other.State != Created {
				return "an earlier start of this container has gone through", true
			}

		// After a failed postStart hook the kubelet runs the preStop hook, and stops the container.
		case c.Verb == Hook:
			if t.Verb == Hook && t.Target == c.Target && t.Cut.After(refused(StopContainer, c.Target)) {
				return "an earlier hook of this container was cut, and may still run", false
			}

		case !news:

		case c.Verb == StopContainer && own.State == Running:
			if t.Verb == Hook && t.Target == c.Target || t.Verb == Serve && c.Began.Sub(t.Cut) < crashWake && (!t.Kept || c.Caller == Other) {
				return "a hook of this container may have been cut, and still run", true
			}
			// A sidecar waits for the main container's stop to succeed, until its own grace is used up.
			if other.SandboxID == own.SandboxID && t.Target != c.Target && c.Timeout <= leastGrace &&
				t.Cut.After(refused(StopSandbox, own.SandboxID)) && refused(StopContainer, c.Target).IsZero() {
				return "this container may have spent its grace period waiting for a stop that was cut", true
			}

		// After a failed stop the kubelet stops the sandbox, which kills with no grace.
		case c.Verb == StopSandbox && (t.Verb == Serve || other.SandboxID == c.Target):
			for _, running := range containers {
				if running.SandboxID == c.Target && running.State == Running {
					return "the stop of container " + running.Name + " may have been cut, and its grace period goes on", true
				}
			}
		}
	}
	return "", false
}

// RepeatedBy reports whether c asks for a sandbox or container that t may still be making, or may have made unheard.
func (t Trace) RepeatedBy(c Trace) bool {
	return t.Verb == c.Verb && t.Target == c.Target && t.Name == c.Name && !t.Refused && t.unheardBy(c) && t.mayGoOn(c.Began)
}

func (t Trace) mayGoOn(at time.Time) bool { return t.Cut.IsZero() || at.Sub(t.Began) < t.Timeout }

func (t Trace) unheardBy(c Trace) bool { return !t.Cut.IsZero() || t.Caller != c.Caller }

// CrashLoop reports whether five processes have begun and crashed within 20 seconds.
func CrashLoop(crashed []Trace, now time.Time) bool {
	return len(slices.DeleteFunc(crashed, func(t Trace) bool { return t.Verb != Serve || now.Sub(t.Began).Abs() > 20*time.Second })) >= 5
}

// HasPostStart reports whether the spec shows a postStart hook for the container with this
// id. Its start must not outlive its caller, as nobody would run the hook.
func (p *Pod) HasPostStart(id string) bool {
	r := p.pod.record(id)
	return r != nil && p.pod.Spec != nil && slices.Contains(p.pod.Spec.PostStart, r.Name)
}

// HooksArePreStop reports whether the spec shows that the container with this id can have no
// other hook. Only that kind may be run again, as the kubelet itself does after a failed stop.
func (p *Pod) HooksArePreStop(id string) bool {
	return p.pod.Spec != nil && p.pod.record(id) != nil && !p.HasPostStart(id)
}

// Unwatched means that calls have been forwarded with no step, so any container may have been stopped.
type Unwatched struct {
	// Stopping has the ids of those whose stop may still go on.
	Stopping []string
}

func (in Unwatched) apply(s *step) {
	for r := range s.all {
		if r.MayRun() && slices.Contains(in.Stopping, r.ID) {
			r.cause = stopped
		} else if r.MayRun() && r.cause == ownExit {
			r.cause = stopAsked
		}
	}
}
