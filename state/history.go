package state

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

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
	EventCorrected  EventKind = "corrected"
	EventRefused    EventKind = "refused"
	EventLetThrough EventKind = "let through"
	EventNewLife    EventKind = "new life"
	EventBypassed   EventKind = "bypassed"
	EventReclaimed  EventKind = "reclaimed"
	EventEvicted    EventKind = "evicted"
	EventStranded   EventKind = "stranded"
	EventSkipped    EventKind = "skipped"
	EventWaitEnded  EventKind = "wait ended"
)

// Decisions lists the kinds above.
func Decisions() []EventKind {
	return []EventKind{
		EventLost, EventCorrected, EventRefused, EventLetThrough, EventNewLife, EventBypassed, EventReclaimed, EventEvicted, EventStranded,
		EventSkipped, EventWaitEnded,
	}
}

// note adds what is happening now to the history.
func (s *step) note(kind EventKind, detail string) { s.noteAt(0, kind, detail) }

// noteAt is note for what happened at a time that the runtime tells, such as an exit
// while the proxy was down. A repeat of the last line only renews its time.
func (s *step) noteAt(unixNano int64, kind EventKind, detail string) {
	e := Event{Time: s.now, Kind: kind, Detail: clip(detail)}
	if slices.Contains(Decisions(), kind) {
		s.effects.Decisions = append(s.effects.Decisions, e)
	}
	kept := s.History
	if n := len(kept); n > 0 && kept[n-1].Kind == kind && kept[n-1].Detail == e.Detail {
		kept = kept[:n-1]
	}
	kept = slices.Clip(kept[max(0, len(kept)-maxHistory+1):])
	at := len(kept)
	if unixNano > 0 && unixNano < s.now.UnixNano() {
		e.Time = time.Unix(0, unixNano)
		for at > 0 && kept[at-1].Time.After(e.Time) {
			at--
		}
	}
	s.History = slices.Insert(kept, at, e)
}

// clip bounds a text that comes from outside.
func clip(text string) string {
	if len(text) > maxDetail {
		text = text[:maxDetail] + "…"
	}
	return strings.ToValidUTF8(text, "")
}

// TroubledCall is a call about the pod that failed, or was slow.
type TroubledCall struct {
	Failed bool
	// Subject is the method and what it was about. Outcome is the rest.
	Subject, Outcome string
}

// The kubelet repeats a failing call for ever, and that must not push all else out of the history.
func (in TroubledCall) apply(s *step) {
	kind, subject := EventKind("slow call"), in.Subject+": "
	if in.Failed {
		kind = "failed call"
	}
	s.History = slices.DeleteFunc(slices.Clone(s.History), func(e Event) bool { return e.Kind == kind && strings.HasPrefix(e.Detail, subject) })
	s.note(kind, subject+in.Outcome)
}

// Post is a Kubernetes Event about the pod.
type Post struct{ Type, Reason, Message string }

// post picks what the pod's owner would want to see: harm that has happened, in any mode, and what
// the proxy did about the pod. A loss harms nothing once the API server has the result.
func (s *step) post() {
	for _, in := range s.effects.Incidents {
		if !in.Prevented && s.owned() {
			reason := map[Harm]string{SecondRun: "SecondRun", WrongResult: "WrongResult"}[in.Harm]
			s.effects.Posts = append(s.effects.Posts, Post{"Warning", reason, fmt.Sprintf("A %s: %s", in.Harm, in.Detail)})
		}
	}
	for _, e := range s.effects.Decisions {
		switch {
		case s.policy.Observe || !s.owned():
		case e.Kind == EventRefused:
			s.effects.Posts = append(s.effects.Posts, Post{"Warning", "RunRefused", "Refused " + e.Detail})
		case e.Kind == EventSkipped:
			s.effects.Posts = append(s.effects.Posts, Post{"Normal", "StartSkipped", "Skipped " + e.Detail})
		case e.Kind == EventWaitEnded:
			s.effects.Posts = append(s.effects.Posts, Post{"Normal", "WaitEnded", "Ended the kubelet's wait for " + e.Detail})
		case (e.Kind == EventLost || e.Kind == EventCorrected) && !s.APIPhase.Terminal():
			s.effects.Posts = append(s.effects.Posts, Post{"Normal", "RecordRestored", "Restored from the ledger: " + e.Detail})
		}
	}
}

func (p *pod) removedRuns() []Record {
	return slices.DeleteFunc(slices.Clone(p.Removed), func(r Record) bool {
		return p.has(func(o *Record) bool { return o.Name == r.Name && o.started() && o.isCurrent() })
	})
}

// keepResults comes before lost records that are no evidence are dropped.
func (s *step) keepResults() {
	for r := range s.all {
		if r.lostForGood() && !r.evidence && r.started() && r.age != ofEarlierLife && r.start != startFailed && s.latest(r.Name) == nil {
			kept := *r
			kept.Wire, kept.age = nil, current
			s.Removed = slices.DeleteFunc(slices.Clone(s.Removed), func(o Record) bool { return o.Name == r.Name })
			s.Removed = append(s.Removed[max(0, len(s.Removed)-maxHistory+1):], kept)
		}
	}
}
