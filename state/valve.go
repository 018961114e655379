package state

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// valveAsks is how often a kubelet must ask again, after it has read the
// evidence, to be let through.
const valveAsks = 3

// valve counts one caller's requests for one thing that it was refused. Each
// container has its own, as one sync of a pod asks for them all in a row.
type valve struct {
	Caller Caller `json:"caller,omitempty"`
	// Kubelet is all that format 1 has of the caller.
	Kubelet bool `json:"placed,omitempty"`
	// Container is empty for a sandbox.
	Container string `json:"container,omitempty"`
	// Evidence is the id of the container whose status the caller must read.
	Evidence string `json:"evidence,omitempty"`
	Read     bool   `json:"shown,omitempty"`
	// Reading means that the caller has read a sandbox's status since it last asked. The kubelet does
	// so first as it fills its cache of a pod. Its collectors, whose reads it forgets, do not.
	Reading bool `json:"-"`
	// Asks counts the requests since the first refusal, and from zero again after the read.
	Asks int `json:"asks,omitempty"`
}

func (v valve) belongsTo(c Caller) bool { return v.Caller == c && v.Kubelet == (c != Other) }

func (v valve) awaits(c Caller) bool { return v.belongsTo(c) && !v.Read }

// insists counts a request, and reports whether it opens the valve.
func (s *step) insists(c Caller, o objection) bool {
	i := slices.IndexFunc(s.Valves, func(v valve) bool { return v.belongsTo(c) && v.Container == o.container })
	if i < 0 {
		s.Valves = append(s.Valves[max(0, len(s.Valves)-maxValves+1):], valve{Caller: c, Kubelet: c != Other, Container: o.container, Evidence: o.evidence.ID})
		return false
	}
	v := &s.Valves[i]
	v.Asks, v.Evidence, v.Reading = v.Asks+1, o.evidence.ID, false
	return v.Read && v.Asks >= valveAsks
}

// StatusServed is a record's status that a caller got, by a call that began
// while [View.AwaitsRead] held. A list is no such proof: it has no exit code.
type StatusServed struct {
	Kind Kind
	ID   string
	To   Caller
}

func (in StatusServed) apply(s *step) {
	for i, v := range s.Valves {
		switch {
		case !v.awaits(in.To):
		case in.Kind == Sandbox:
			s.Valves[i].Reading = true
		case v.Reading && v.Evidence == in.ID:
			s.Valves[i].Read, s.Valves[i].Asks = true, 0
		}
	}
}

// nudge returns the id of a made-up exited container for the caller's whole
// lists, or "" if it needs none.
//
// The kubelet reads a pod's statuses again only when two of its lists differ. Say
// that its collector removes main, and a refusal brings the tombstone back before
// the next list. The kubelet's cache then lacks main for good, and as it never
// reads the evidence, its valve never opens either. So from the second such refusal
// on, each changes the list by an entry that means nothing. So does an exit that is withdrawn.
func (p *pod) nudge(to Caller) string {
	if !slices.ContainsFunc(p.Valves, func(v valve) bool {
		r := p.record(v.Evidence)
		return v.awaits(to) && v.Asks > 0 && r != nil && p.shows(r, to)
	}) && !p.has(func(r *Record) bool { return r.Withdrawn && r.IsNews(to) && !p.gone() }) {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, "nudge ", p.Refusals, " ", p.UID)))
}
