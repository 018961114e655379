package state

import (
	"slices"
	"time"
)

// Caller tells who made a call. It is empty for any client but the kubelet,
// and otherwise names one kubelet process, uniquely across reboots.
type Caller string

// Other is every client that is not known to be the kubelet.
const Other Caller = ""

// Verb is what a call does.
type Verb string

// Stop and Remove serve sandboxes and containers alike.
const (
	RunSandbox      Verb = "RunPodSandbox"
	CreateContainer Verb = "CreateContainer"
	StartContainer  Verb = "StartContainer"
	Stop            Verb = "Stop"
	Remove          Verb = "Remove"
)

// Call is a call that changes something in the runtime.
type Call struct {
	// ID tells it from every other call in flight.
	ID     uint64
	Verb   Verb
	Caller Caller
	// Client is the caller as an operator knows it, such as "kubelet".
	Client string
	// Target is the id that the request names. For CreateContainer that is the sandbox's.
	Target string
	// Name is that of the container to create.
	Name string
	// Pod, Attempt, Cgroup and LogDir are those of the sandbox to run. A container to create has an Attempt too.
	Pod     Identity
	Attempt uint32
	Cgroup  string
	LogDir  string
	// ConfigSeen is the sandbox's annotation config.seen.
	ConfigSeen string

	// Serial means that the runtime kills a sandbox's containers one by one, with no grace.
	Serial bool
	// UndoFails means that it records a start whose caller leaves as failed. Carried is as in [Effects].
	UndoFails, Carried bool
	// Task is set if the call is for [Work.Release]. It is refused once that task is over.
	Task *Task
	// Discard is set if the call is for [Work.Discard]. It is refused unless that still has its target.
	Discard bool
	// LogKept is set for the removal of a container whose log file is still there.
	LogKept bool
	// Answered means that the runtime has just answered all of [Admission.Ask].
	Answered bool
}

// call is a Call in flight. It is plain data, which its end consumes.
type call struct {
	Call
	// until is set once the caller has left.
	until time.Time
}

// abandonedStart is how long a start stays in flight after its caller has left. The
// runtime may still be at it, and meanwhile shows the container as only created.
const abandonedStart = 10 * time.Second

func (c call) abandoned() bool { return !c.until.IsZero() }
func (c Call) tearsDown() bool { return c.Verb == Stop || c.Verb == Remove }

func (c call) covers(r *Record) bool {
	return c.tearsDown() && r.under(c.Target) || c.Verb == StartContainer && r.ID == c.Target
}

func (p *pod) inCall(r *Record) bool {
	return slices.ContainsFunc(p.calls, func(c call) bool { return c.covers(r) })
}

func (p *pod) starting() bool {
	return slices.ContainsFunc(p.calls, func(c call) bool { return !c.tearsDown() })
}

// awaitsStart reports whether the runtime has yet to say how r's start came out.
func (p *pod) awaitsStart(r *Record) bool {
	return slices.ContainsFunc(p.calls, func(c call) bool { return c.Verb == StartContainer && c.Target == r.ID && !c.abandoned() })
}

func (s *step) expireCalls() {
	s.calls = slices.DeleteFunc(s.calls, func(c call) bool { return c.abandoned() && !s.now.Before(c.until) })
}

// Admission is what a call calls for while the pod is as it is.
type Admission struct {
	// Wait means that it is not to begin yet, for up to [CarriedWait].
	Wait bool
	// Ask has the records whose status to read before it begins. The last list
	// may be a second old, and a removal is the last chance to learn an exit code.
	Ask []Record
	// Cancel means that a carried start whose caller has left is to end.
	Cancel bool
}

// Admit returns the call's. Whether it is refused is for its [CallBegan] to say, as that must be one step with its beginning.
func (p *Pod) Admit(c Call) Admission {
	pod := &p.pod
	return Admission{
		Wait:   c.Verb == CreateContainer && pod.isCarrying(c.Name),
		Cancel: c.Carried && !pod.stillWants(c.Target),
		Ask: pod.copies(func(r *Record) bool {
			concerned := c.Verb == RunSandbox || c.Verb == CreateContainer && r.Name == c.Name && r.MayRun() ||
				c.Verb == Remove && r.Kind == Container && r.under(c.Target)
			return concerned && !r.Lost() && r.State != Exited
		}),
	}
}

// CallBegan is a call that has arrived. Unless it is refused, a CallEnded must follow.
type CallBegan struct{ Call }

func (in CallBegan) apply(s *step) {
	if in.Task != nil && (!s.isCurrent(*in.Task) || s.whyUntouchable() != noHold) {
		s.effects.Refusal = &Refusal{Message: "the pod may be active again"}
		return
	}
	if r := s.record(in.Target); in.Discard && (r == nil || !s.discardable(r)) {
		s.effects.Refusal = &Refusal{Message: "the container may have been started"}
		return
	}
	if s.skips(in.Call) {
		return
	}
	switch in.Verb {
	case RunSandbox:
		s.runSandbox(in.Call)
	case CreateContainer:
		s.createContainer(in.Call)
	case StartContainer:
		s.startContainer(in.Call)
	case Stop, Remove:
		s.watchHang(in.Call)
		s.tearDown(in.Call)
	}
	if in.Carried = s.effects.Carry; s.effects.Refusal == nil {
		s.calls = append(s.calls, call{Call: in.Call})
	}
}

// CallResumed is a call that an earlier process has forwarded. A CallEnded must follow. Whatever had
// to be on disk for that is there, and the rest of its beginning is taken in again.
type CallResumed struct{ Call }

func (in CallResumed) apply(s *step) {
	if in.tearsDown() {
		s.tearDown(in.Call)
	} else if in.Verb == RunSandbox {
		s.describe(in.Call)
	}
	s.calls = append(s.calls, call{Call: in.Call})
}

// tearDown writes ahead even if an earlier call has marked the record already:
// that call may still be waiting for the disk.
func (s *step) tearDown(c Call) {
	for r := range s.all {
		if !r.under(c.Target) {
			continue
		}
		runs := r.runs()
		// The kubelet stops only a container that it saw running. If that has
		// exited already, the preStop hook, which comes first, may have ended it.
		hooked := c.Verb == Stop && r.ID == c.Target && r.started() && c.Caller != Other && !r.Exit.isOld(s.now)
		ends := runs && r.Exit == nil
		if ends || hooked {
			if r.cause != stopped {
				r.cause, r.BypassedBy = stopAsked, Other
			}
			s.sync(BeforeForwarding) // or a crash would pass the exit off as the container's own
		}
		if ends && r.StoppedBy == "" && c.Client != "" {
			r.StoppedBy = c.Client
			s.note("stop", r.String()+", asked for by "+c.Client)
		}
		if r.isReady() && c.Caller != Other && r.cause == ownExit {
			r.cause = stopAsked
		}
		if c.Verb == Remove {
			s.hide(r, c.Caller)
		}
		// Removing a container kills it, which must not cut short a runtime's own graceful stop.
		if r.ID != c.Target && !r.Lost() && (runs && c.Serial || !runs && c.Verb == Remove) {
			s.effects.FanOut = append(s.effects.FanOut, r.ID)
		}
	}
	if len(s.effects.FanOut) < 2 || s.policy.Observe {
		s.effects.FanOut = nil
	}
}
