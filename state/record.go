package state

import (
	"fmt"
	"slices"
)

// Kind tells a sandbox from a container.
type Kind string

// The two kinds of record.
const (
	Sandbox   Kind = "sandbox"
	Container Kind = "container"
)

// State is a record's state in the runtime. A sandbox is Live while it is
// ready, and Exited after.
type State string

// The states, in the order that a record goes through them.
const (
	Created State = "created"
	Live    State = "live"
	Unknown State = "unknown"
	Exited  State = "exited"
)

// CutExitCode and CutReason show a container that was lost while it ran, as
// containerd shows one after a reboot.
const (
	CutExitCode = 255
	CutReason   = "Unknown"
)

// Record is a sandbox or a container. The JSON form is part of the file format.
type Record struct {
	Kind    Kind   `json:"kind"`
	ID      string `json:"id"`
	Attempt uint32 `json:"attempt,omitempty"`
	// SandboxID and Name are a container's.
	SandboxID string `json:"sandbox,omitempty"`
	Name      string `json:"name,omitempty"`
	Reading

	// Intent is set before a start is forwarded. Starting is set with it, and
	// stays until the runtime has told how that start came out.
	Intent   bool `json:"intent,omitempty"`
	Starting bool `json:"starting,omitempty"`
	// Stopped means that the exit, if there is one, followed from a stop call.
	Stopped bool `json:"stopped,omitempty"`

	// Lost means that the runtime no longer has the record, since LostAt.
	Lost   bool  `json:"lost,omitempty"`
	LostAt int64 `json:"lostAt,omitempty"`
	// Hidden means that it was removed through the proxy. HiddenFrom is the
	// kubelet process that removed it and has not needed it since.
	Hidden     bool   `json:"hidden,omitempty"`
	HiddenFrom Caller `json:"hiddenFrom,omitempty"`
	// Past marks a record of an earlier life.
	Past bool `json:"past,omitempty"`
	// Doubtful marks a record that may have been cleared while the proxy was
	// bypassed. It is dropped if it turns out to be lost.
	Doubtful bool `json:"doubtful,omitempty"`

	evidence bool
	calls    int    // starts, stops and removals in flight
	rev      uint32 // grows with each change, to tell a reading that it overtook
}

// Reading is a status as the runtime gave it.
type Reading struct {
	State     State  `json:"state"`
	CreatedAt int64  `json:"createdAt"`
	ExitCode  int32  `json:"exitCode,omitempty"`
	Reason    string `json:"reason,omitempty"`
	LogPath   string `json:"logPath,omitempty"`
	// Status is the CRI message, from which a tombstone is made. It is nil
	// once the record will not be shown again.
	Status []byte `json:"status,omitempty"`
}

func (r *Record) String() string {
	id := r.ID[:min(len(r.ID), 13)]
	if r.Kind == Sandbox {
		return "sandbox " + id
	}
	return fmt.Sprintf("container %s (%s)", r.Name, id)
}

// Unsettled reports whether the runtime should be asked for the record's
// status even if a list shows it in the state that the ledger has.
func (r *Record) Unsettled() bool {
	return r.Lost || r.calls == 0 && (r.Starting || r.Hidden || r.Doubtful)
}

// Cut reports whether the record is a container that was lost while it ran.
func (r *Record) Cut() bool { return r.Lost && r.started() && r.State != Exited }

// Outcome returns how a container ended, if it has.
func (r *Record) Outcome() (code int32, reason string, ended bool) {
	if r.Cut() {
		return CutExitCode, CutReason, true
	}
	return r.ExitCode, r.Reason, r.Kind == Container && r.State == Exited
}

// Runs reports whether the record is a container that runs, or may.
func (r *Record) Runs() bool { return r.started() && !r.Lost && r.State != Exited }

func (r *Record) started() bool { return r.Kind == Container && (r.State != Created || r.Starting) }

// Under reports whether the record is the given one or a container in it.
func (r *Record) Under(id string) bool { return r.ID == id || r.SandboxID == id }

// Record returns the record with this id, or nil.
func (p *Pod) Record(id string) *Record {
	return p.newest(func(r *Record) bool { return r.ID == id })
}

func (p *Pod) newest(match func(*Record) bool) *Record {
	for i := range slices.Backward(p.Records) {
		if match(&p.Records[i]) {
			return &p.Records[i]
		}
	}
	return nil
}

// Has reports whether any record matches.
func (p *Pod) Has(match func(*Record) bool) bool { return p.newest(match) != nil }

// All yields each record, oldest first.
func (p *Pod) All(yield func(*Record) bool) {
	for i := range p.Records {
		if !yield(&p.Records[i]) {
			return
		}
	}
}

func (p *Pod) drop(match func(*Record) bool) (dropped int) {
	before := len(p.Records)
	p.Records = slices.DeleteFunc(p.Records, func(r Record) bool { return match(&r) })
	return before - len(p.Records)
}

func isLost(r *Record) bool    { return r.Lost }
func isPresent(r *Record) bool { return !r.Lost }
func isReady(r *Record) bool   { return r.Kind == Sandbox && r.State == Live && !r.Lost && !r.Past }

func (p *Pod) newestSandbox() *Record {
	return p.newest(func(r *Record) bool { return r.Kind == Sandbox && !r.Past })
}

func (p *Pod) noSandboxLeft() bool {
	return p.Has(func(r *Record) bool { return r.Kind == Sandbox }) &&
		!p.Has(func(r *Record) bool { return r.Kind == Sandbox && !r.Lost })
}
