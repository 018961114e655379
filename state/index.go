package state

import "iter"

// indexed is where a record is, with what a list is compared against, so that
// a relist of an unchanged node touches no pod.
type indexed struct {
	entry     *entry
	kind      Kind
	state     State
	unsettled bool
}

func (l *Ledger) index(e *entry, was, is *Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range was.All {
		delete(l.byID, r.ID)
		if !r.Lost {
			l.present[r.Kind]--
		}
	}
	for r := range is.All {
		l.byID[r.ID] = indexed{e, r.Kind, r.State, r.Unsettled()}
		if !r.Lost {
			l.present[r.Kind]++
		}
	}
	if len(is.Valves) > 0 || !is.over() && is.Has(isLost) {
		l.notable[e] = struct{}{}
	} else {
		delete(l.notable, e)
	}
}

// Notable returns the pods that matter even to a list that Agrees: those that
// may have a tombstone, and those whose valve waits for a list.
func (l *Ledger) Notable() (pods []*Pod) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for e := range l.notable {
		pods = append(pods, e.pod.Load())
	}
	return pods
}

// Agrees reports whether a whole list from the runtime, given as ids and
// states, holds exactly the records of its kind that are not lost, as the
// ledger has them. Then there is nothing to learn from it.
func (l *Ledger) Agrees(kind Kind, list iter.Seq2[string, State]) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	n := 0
	for id, state := range list {
		if known := l.byID[id]; known.kind != kind || known.state != state || known.unsettled {
			return false
		}
		n++
	}
	return n == l.present[kind]
}
