package store

import (
	"iter"
	"maps"
	"strings"

	"github.com/cri-ledger/cri-ledger/state"
)

// indexed is where a record is, with what a list is compared against, so that
// a relist of an unchanged node touches no pod.
type indexed struct {
	entry *entry
	kind  state.Kind
	state state.State
	stale bool
}

func (l *Ledger) publish(e *entry, was, is *state.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.pod.Store(is)
	l.index(e, was, is)
}

func (l *Ledger) index(e *entry, was, is *state.Pod) {
	for r := range was.Records() {
		delete(l.byID, r.ID)
		if !r.Lost() {
			l.present[r.Kind]--
		}
	}
	for r := range is.Records() {
		l.byID[r.ID] = indexed{e, r.Kind, r.Listed(), r.Stale()}
		if !r.Lost() {
			l.present[r.Kind]++
		}
	}
	before := e.indexed.Corrections
	e.indexed = is.Entry(l.Policy)
	if after := e.indexed.Corrections; !maps.Equal(before, after) {
		all := maps.Collect(maps.All(l.corrections))
		maps.DeleteFunc(all, func(id string, _ state.Correction) bool { return before[id] != state.Correction{} })
		maps.Copy(all, after)
		l.corrections = all
	}
	if delete(l.adding, e); e.indexed.AddsToLists {
		l.adding[e] = true
	}
}

// Agrees reports whether a whole list from the runtime, given as ids and states,
// holds exactly the records of its kind that are not lost, as the ledger has them.
// Then there is nothing to learn from it, and only the pods returned may add to it.
func (l *Ledger) Agrees(kind state.Kind, list iter.Seq2[[]byte, state.State]) (adding []*state.Pod, agrees bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	n := 0
	for id, listed := range list {
		if known := l.byID[string(id)]; known.kind != kind || known.state != listed || known.stale {
			return nil, false
		}
		n++
	}
	for e := range l.adding {
		adding = append(adding, e.pod.Load())
	}
	return adding, n == l.present[kind]
}

// AddsToLists returns the pod's [state.Entry.AddsToLists].
func (l *Ledger) AddsToLists(p *state.Pod) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.adding[l.byUID[p.UID()]]
}

// Corrections returns [state.Entry.Corrections] of every pod. The map never changes.
func (l *Ledger) Corrections() map[string]state.Correction {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.corrections
}

// Record returns the record with exactly this id, and its pod, which is nil if there is none.
func (l *Ledger) Record(kind state.Kind, id string) (*state.Pod, state.Record) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if known := l.byID[id]; known.kind == kind {
		p := known.entry.pod.Load()
		r, _ := p.Record(id)
		return p, r
	}
	return nil, state.Record{}
}

// Resolve is Record for an id or, as runtimes allow, a prefix of just one id
// among the runtime's records and the tombstones.
func (l *Ledger) Resolve(kind state.Kind, prefix string) (*state.Pod, state.Record) {
	if p, r := l.Record(kind, prefix); p != nil || prefix == "" {
		return p, r
	}
	var fits []string
	for _, p := range l.Pods() {
		for r := range p.Records() {
			if r.Kind == kind && strings.HasPrefix(r.ID, prefix) && (!r.Lost() || r.HasTombstone()) {
				fits = append(fits, r.ID)
			}
		}
	}
	if len(fits) != 1 {
		return nil, state.Record{}
	}
	return l.Record(kind, fits[0])
}
