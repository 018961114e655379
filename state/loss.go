package state

import (
	"slices"
	"time"
)

// A call outlives the proxy, and the next process answers it. These rules are for when the kubelet has
// had an error all the same, as while no proxy ran. It goes from a failed hook to StopContainer, and
// from a failed stop to StopPodSandbox, which kills. When a runtime crashes those fail too, and it
// begins again. So they fail here, in every mode.

// Besides these, a Trace's verb may be the name of any CRI method.
const (
	StopContainer Verb = "StopContainer"
	StopSandbox   Verb = "StopPodSandbox"
	// Hook is the ExecSync of a postStart or preStop hook.
	Hook Verb = "Hook"
	// Serve stands for the life of a proxy. As a loss it is the gap before one, in which any call may have failed.
	Serve Verb = "Serve"
)

const (
	// lossMemory is how long a kubelet may take from a lost stop to StopPodSandbox, as its pod's other containers stop.
	lossMemory = 10 * time.Minute
	// lossWake is how soon it goes from a lost hook to StopContainer.
	lossWake = 2 * time.Second
	// crashLoopTime is the time in which five crashes are a loop.
	crashLoopTime = 20 * time.Second
)

// Trace is what the rules need of a call that is kept outside the process that serves it.
type Trace struct {
	Verb   Verb   `json:"verb"`
	Caller Caller `json:"caller,omitempty"`
	// Target is the id that the request names.
	Target string    `json:"target,omitempty"`
	Began  time.Time `json:"began"`
	// Lost is when it was found that its caller has got an error that was not the runtime's.
	Lost time.Time `json:"lost,omitzero"`
}

// Expired reports whether the trace of something that has ended has no bearing any more.
func (t Trace) Expired(now time.Time) bool {
	if t.Lost.IsZero() {
		return now.Sub(t.Began) > crashLoopTime
	}
	return now.Sub(t.Lost) > lossMemory
}

// follows reports whether the call t may be the kubelet's answer to a loss.
func (t Trace) follows(loss Trace) bool {
	switch loss.Verb {
	case Serve:
		return t.Verb == StopSandbox && !loss.Expired(t.Began)
	case Hook:
		return (t.Verb == Hook || t.Verb == StopContainer) && t.Target == loss.Target && t.Caller == loss.Caller && t.Began.Sub(loss.Lost) < lossWake
	}
	return false
}

// Losses has the calls that a kubelet may have seen fail with an earlier process, and the containers that it has asked to stop since.
type Losses struct {
	traces  []Trace
	stopped map[string]bool
}

// Add takes in a call that is found lost now.
func (l *Losses) Add(t Trace, now time.Time) {
	if t.Lost = now; len(l.traces) == 0 {
		l.stopped = map[string]bool{}
	}
	l.traces = append(l.traces, t)
	delete(l.stopped, t.Target)
}

// Fails says whether a call that has arrived is to fail. With Maybe, [Losses.Kills] decides.
func (l *Losses) Fails(c Trace) Answer {
	l.traces = slices.DeleteFunc(l.traces, func(t Trace) bool { return t.Expired(c.Began) })
	if slices.ContainsFunc(l.traces, c.follows) {
		return when(c.Verb != StopSandbox, Yes)
	}
	if c.Verb == StopContainer && len(l.traces) > 0 {
		l.stopped[c.Target] = true
	}
	return No
}

// Kills reports whether the stop of a sandbox would kill one of its running containers that nobody has asked
// to stop since the loss. A client that may not be the kubelet may never ask, so it is told that only once.
func (l *Losses) Kills(c Trace, running []string) (kills bool) {
	for _, id := range running {
		kills = kills || !l.stopped[id]
		l.stopped[id] = l.stopped[id] || c.Caller == Other
	}
	return kills
}

// CrashLoop reports whether five processes have begun and crashed within 20 seconds.
func CrashLoop(crashed []Trace, now time.Time) bool {
	return len(slices.DeleteFunc(crashed, func(t Trace) bool { return t.Verb != Serve || now.Sub(t.Began).Abs() > crashLoopTime })) >= 5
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
