package state

import (
	"fmt"
	"iter"
	"slices"
	"time"
)

// A record's life. Its presence is what the runtime has of it:
//
//	seenBeforeBypass ◀── present ──not found, and may run──▶ missing ◀──▶ missingButAlive
//	                         │                                  │ proof that it has ended
//	                         └───not found, and has ended────▶ lost ──no evidence──▶ dropped
//
// A fresh status makes any of them present again. From missing on, it may have a
// tombstone, and visibility.go says who sees that. exit.go has what a present one may gain.

// Kind tells a sandbox from a container.
type Kind string

// The two kinds of record.
const (
	Sandbox   Kind = "sandbox"
	Container Kind = "container"
)

// State is a record's state in the runtime. A sandbox is Running while it is
// ready, and Exited after.
type State string

// The states, in the order that a record goes through them.
const (
	Created State = "created"
	Running State = "live"
	Unknown State = "unknown"
	Exited  State = "exited"
)

// Status is a sandbox or a container as the runtime gave it.
type Status struct {
	Kind    Kind   `json:"kind"`
	ID      string `json:"id"`
	Attempt uint32 `json:"attempt,omitempty"`
	// SandboxID and Name are a container's.
	SandboxID string `json:"sandbox,omitempty"`
	Name      string `json:"name,omitempty"`
	State     State  `json:"state"`
	CreatedAt int64  `json:"createdAt"`
	ExitCode  int32  `json:"exitCode,omitempty"`
	Reason    string `json:"reason,omitempty"`
	LogPath   string `json:"logPath,omitempty"`
	// These four are for the operator, and outlast Wire.
	Image      string `json:"image,omitempty"`
	StartedAt  int64  `json:"startedAt,omitempty"`
	FinishedAt int64  `json:"finishedAt,omitempty"`
	Message    string `json:"message,omitempty"`
	// Wire is the CRI message, from which a tombstone is made. It is nil once
	// the record will not be shown again.
	Wire []byte `json:"status,omitempty"`
}

func (s Status) String() string {
	if s.Kind == Sandbox {
		return fmt.Sprintf("sandbox %.13s", s.ID)
	}
	return fmt.Sprintf("container %s (%.13s)", s.Name, s.ID)
}

// Record is what the ledger knows of a sandbox or a container. A Pod hands out copies.
type Record struct {
	Status

	LostAt int64 `json:"lostAt,omitempty"`
	// Boot is the one in which it last ran: a container's only until it is known to have ended.
	Boot string `json:"boot,omitempty"`
	// StoppedBy names the client that first asked to stop the container, if one did.
	StoppedBy string `json:"stoppedBy,omitempty"`
	// BypassedBy is the kubelet behind the cause unobserved, and ReadBy the last to have read the result.
	BypassedBy Caller `json:"bypassedBy,omitempty"`
	ReadBy     Caller `json:"readBy,omitempty"`
	// Carried marks a container whose start went through after its caller had left.
	Carried bool `json:"carried,omitempty"`
	// Exit is set unless the runtime itself has given a result. Once Status has
	// it, CorrectedFrom is the state that the runtime gave in its place.
	Exit          *Exit `json:"exit,omitempty"`
	CorrectedFrom State `json:"correctedFrom,omitempty"`
	// Withdrawn means that a kubelet which has read the exit must read the status again.
	Withdrawn bool `json:"withdrawn,omitempty"`

	presence presence
	removal  removal
	start    start
	cause    cause
	age      age

	// These are worked out from the rest at each step.
	evidence, stale, tombstone bool

	// These live only as long as the process.
	tornDown bool   // a stop of this sandbox has succeeded
	unread   bool   // Status was made from a request and its reply
	revision uint32 // grows with each change, to tell an answer that it overtook

	watchedAs  State
	exitLearnt time.Time
	overdue    bool // the runtime called it running exitWait after that
}

// presence is whether the runtime has a record.
type presence int

const (
	present presence = iota
	// seenBeforeBypass is present when last seen, which was before a kubelet bypassed the proxy.
	seenBeforeBypass
	// missing is a container that the runtime lost while it ran, with no proof that it has ended.
	missing
	// missingButAlive is missing, and its processes were found.
	missingButAlive
	// lost is no longer in the runtime, and does not run.
	lost
)

// age is whether a record bears on its pod.
type age int

const (
	current age = iota
	// retired is no evidence, as the kubelet has gone on without it.
	retired
	ofEarlierLife
)

// start is what the proxy saw of a container's start.
type start int

const (
	noStartCall start = iota
	// startUnknown is a call in flight, or one that ended with no word from the runtime.
	startUnknown
	// startFailed is the runtime's own word, until a status shows that it kept the record.
	startFailed
	// startKnown leaves it to the status to say whether the container ran.
	startKnown
)

// cause is what ended a container, or will have.
type cause int

const (
	ownExit cause = iota
	// stopAsked is a stop in flight, or one that failed, until a status shows what it did.
	stopAsked
	// stopped is a stop that succeeded, or may have.
	stopped
	// unobserved is an end that came while a kubelet's stop call would have passed the proxy by.
	unobserved
)

// A container that was lost while it ran shows as containerd shows one after a reboot.
const (
	lostExitCode = 255
	lostReason   = "Unknown"
)

// Lost reports whether the runtime no longer has the record.
func (r *Record) Lost() bool { return r.presence >= missing }

// Past reports whether the record has no bearing on the pod's present life.
func (r *Record) Past() bool { return r.age != current }

// Stale reports whether the record's status is needed even if a list shows it
// in the state that the ledger has.
func (r *Record) Stale() bool { return r.stale }

// TornDown reports whether a stop of the sandbox is known to have succeeded. One that
// is merely not ready may keep its network.
func (r *Record) TornDown() bool { return r.tornDown }

// HasTombstone reports whether one is shown to anyone, or would be to the next kubelet process.
func (r *Record) HasTombstone() bool { return r.tombstone }

// MayRun reports whether the record is a container that started, with no proof that it has ended.
func (r *Record) MayRun() bool { return r.started() && r.State != Exited && !r.lostForGood() }

// Result returns how a container ended, if it is known to have.
func (r *Record) Result() (exitCode int32, reason string, ended bool) {
	if r.lostWhileRunning() {
		return lostExitCode, lostReason, r.lostForGood()
	}
	return r.ExitCode, r.Reason, r.Kind == Container && r.State == Exited
}

func (r *Record) started() bool {
	return r.Kind == Container && (r.State != Created || r.start == startUnknown || r.Exit != nil)
}

func (r *Record) lostWhileRunning() bool { return r.Lost() && r.started() && r.State != Exited }
func (r *Record) runs() bool             { return r.MayRun() && !r.Lost() }
func (r *Record) isMissing() bool        { return r.Lost() && !r.lostForGood() }
func (r *Record) lostForGood() bool      { return r.presence == lost }
func (r *Record) isPresent() bool        { return !r.Lost() }
func (r *Record) isCurrent() bool        { return r.age == current }
func (r *Record) isRun() bool            { return r.evidence && r.Kind == Container }
func (r *Record) isReady() bool {
	return r.Kind == Sandbox && r.State == Running && !r.Lost() && r.isCurrent()
}

// under reports whether the record is the given one or a container in it.
func (r *Record) under(id string) bool { return r.ID == id || r.SandboxID == id }

// Records yields the pod's sandboxes and containers, oldest first.
func (p *Pod) Records() iter.Seq[Record] { return slices.Values(p.pod.Records) }

// Record returns the record with this id.
func (p *Pod) Record(id string) (Record, bool) {
	if r := p.pod.record(id); r != nil {
		return *r, true
	}
	return Record{}, false
}

func (p *pod) record(id string) *Record {
	return p.newest(func(r *Record) bool { return r.ID == id })
}

func (p *pod) newest(match func(*Record) bool) *Record {
	for r := range p.newestFirst {
		if match(r) {
			return r
		}
	}
	return nil
}

func (p *pod) newestFirst(yield func(*Record) bool) {
	for i := range p.Records {
		if !yield(&p.Records[len(p.Records)-1-i]) {
			return
		}
	}
}

func (p *pod) has(match func(*Record) bool) bool { return p.newest(match) != nil }

func (p *pod) all(yield func(*Record) bool) {
	for i := range p.Records {
		if !yield(&p.Records[i]) {
			return
		}
	}
}

func (p *pod) copies(match func(*Record) bool) (records []Record) {
	for r := range p.all {
		if match(r) {
			records = append(records, *r)
		}
	}
	return records
}

func (p *pod) newestSandbox() *Record {
	return p.newest(func(r *Record) bool { return r.Kind == Sandbox && r.isCurrent() })
}

func (p *pod) noSandboxLeft() bool {
	return p.has(func(r *Record) bool { return r.Kind == Sandbox }) &&
		!p.has(func(r *Record) bool { return r.Kind == Sandbox && !r.Lost() })
}

func (s *step) drop(match func(*Record) bool) {
	s.Records = slices.DeleteFunc(s.Records, func(r Record) bool { return match(&r) })
}
