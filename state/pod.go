// Package state is the ledger: what is known of each pod, the rules that
// follow from it, and the file that keeps it.
//
// The rules are the methods of Pod. They do no I/O and read no clock: facts go
// in through Ledger.Update, and answers come out. Only store.go and file.go
// touch the disk.
package state

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Pod is the ledger's record of one UID. A Pod that the Ledger has handed out
// never changes. Methods that change one are for use inside Ledger.Update.
//
//	Pending ──▶ Running ◀──▶ Stopped ──▶ Succeeded | Failed
//	   ▲           any of these ──▶ gone ──▶ reclaimed ──▶ expired
//	   └───────────── new life ──────┘
//
// The JSON form is part of the file format.
type Pod struct {
	UID       string    `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Origin    Origin    `json:"origin,omitempty"`
	Ignore    bool      `json:"ignore,omitempty"`
	RunOnce   bool      `json:"runOnce,omitempty"`
	Cgroup    string    `json:"cgroup,omitempty"`
	Born      time.Time `json:"born"`

	// Records holds sandboxes and containers, oldest first.
	Records []Record `json:"records,omitempty"`

	// Seen is the annotation config.seen as the kubelet process SeenBy sent it.
	Seen   string `json:"seen,omitempty"`
	SeenBy Caller `json:"seenBy,omitempty"`
	// Dir is the last look that found the pod's directory.
	Dir Dir `json:"dir,omitzero"`
	// ListedIn is the ID of the API server's roster that listed the pod.
	ListedIn  string `json:"listedIn,omitempty"`
	Spec      *Spec  `json:"spec,omitempty"`
	APIPhase  Phase  `json:"apiPhase,omitempty"`
	APIReason string `json:"apiReason,omitempty"`
	// InPodsAPI means that the kubelet's own Pods API has listed the pod.
	InPodsAPI bool `json:"inPodsAPI,omitempty"`

	Sealed    bool `json:"sealed,omitempty"`
	Forgotten bool `json:"forgotten,omitempty"`

	Refusals int     `json:"refusals,omitempty"`
	Valves   []Valve `json:"valves,omitempty"`
	// Overruled is set once a valve has opened: the kubelet knows something
	// that the spec does not show, so the spec decides nothing in this life.
	Overruled bool `json:"overruled,omitempty"`

	GoneAt   time.Time `json:"goneAt,omitzero"`
	Vanished bool      `json:"vanished,omitempty"`
	Progress Progress  `json:"progress,omitzero"`

	History []Event `json:"history,omitempty"`

	// The rest lives only as long as the process.
	sight    Sight     // what Survey last applied
	starting int       // RunPodSandbox calls in flight
	now      time.Time // of the update under way
	news     []Event   // what that update has added to History
	ended    bool      // that update learnt how a container ended
}

// Event is one line of a pod's history.
type Event struct {
	Time   time.Time `json:"time"`
	Kind   EventKind `json:"kind"`
	Detail string    `json:"detail,omitempty"`
}

// EventKind names what happened.
type EventKind string

// These kinds are decisions, which the proxy logs and counts.
const (
	EventLost       EventKind = "lost"
	EventRefused    EventKind = "refused"
	EventLetThrough EventKind = "let through"
	EventNewLife    EventKind = "new life"
	EventBypassed   EventKind = "bypassed"
	EventReclaimed  EventKind = "reclaimed"
	EventEvicted    EventKind = "evicted"
)

// Decisions lists the kinds above.
var Decisions = []EventKind{EventLost, EventRefused, EventLetThrough, EventNewLife, EventBypassed, EventReclaimed, EventEvicted}

// Identity is what a sandbox's metadata and annotations say of its pod.
type Identity struct {
	UID, Namespace, Name string
	Origin               Origin
	Seen                 string
	Ignore, RunOnce      bool
}

// String returns NAMESPACE/NAME, or the UID of a pod whose name is not known.
func (p *Pod) String() string {
	if p.Name == "" {
		return p.UID
	}
	return p.Namespace + "/" + p.Name
}

// Owned reports whether the pod is a kubelet's.
func (p *Pod) Owned() bool { return p.Origin != "" || p.Dir.Pod != FileID{} }

// Static reports whether the kubelet has the pod from a manifest.
func (p *Pod) Static() bool { return p.Origin != "" && p.Origin != FromAPI }

// Gone reports whether the pod has been deleted.
func (p *Pod) Gone() bool { return !p.GoneAt.IsZero() }

// Runs reports whether one of the pod's containers runs, or may.
func (p *Pod) Runs() bool { return p.Has((*Record).Runs) }

func (p *Pod) identify(id Identity) {
	p.Namespace, p.Name = id.Namespace, id.Name
	p.Ignore, p.RunOnce = id.Ignore, id.RunOnce
	if id.Origin != "" && id.Origin != p.Origin {
		p.Origin = id.Origin
		p.sight = Sight{}
	}
}

// note adds to the history. A repeat of the last line only renews its time.
func (p *Pod) note(kind EventKind, detail string) {
	if len(detail) > maxDetail {
		detail = detail[:maxDetail] + "…"
	}
	detail = strings.ToValidUTF8(detail, "")
	e := Event{Time: p.now, Kind: kind, Detail: detail}
	p.news = append(p.news, e)
	kept := p.History
	if n := len(kept); n > 0 && kept[n-1].Kind == kind && kept[n-1].Detail == detail {
		kept = kept[:n-1]
	}
	p.History = append(slices.Clip(kept[max(0, len(kept)-MaxHistory+1):]), e)
}

// next returns the pod as it is after change, and leaves p as it was.
func (p *Pod) next(now time.Time, change func(*Pod)) *Pod {
	n := *p
	n.Records, n.Valves = slices.Clone(p.Records), slices.Clone(p.Valves)
	n.now, n.news, n.ended = now, nil, false
	change(&n)
	n.settle()
	if was, is := p.Verdict(), n.Verdict(); is.Phase != was.Phase {
		n.note("phase", fmt.Sprintf("%s: %s (%s)", is.Phase, is.Reason, is.Source))
	}
	return &n
}

// settle works out what follows from a change.
func (p *Pod) settle() {
	if !p.Owned() && p.starting == 0 && p.noSandboxLeft() {
		p.leave("its sandboxes were removed")
	}
	p.markEvidence()
	p.drop(func(r *Record) bool { return r.Lost && !r.evidence })
	switch {
	case p.Active():
		p.Progress = Progress{}
	case p.Progress.Since.IsZero():
		p.Progress.Since = p.now
	}
	// While the process lives these times carry a monotonic reading. One that
	// was loaded from before the clock went back must not delay things.
	for _, t := range []*time.Time{&p.GoneAt, &p.Progress.Since} {
		if t.Sub(p.now) > time.Second {
			*t = p.now
		}
	}
}
