package state

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Ledger holds every pod. Each pod has its own lock, which only updates take,
// and no lock is held while the disk is written.
type Ledger struct {
	store *store // nil for a ledger that is only read

	mu      sync.RWMutex // guards the maps, not the pods in them
	byUID   map[string]*entry
	byID    map[string]indexed
	present map[Kind]int // how many records are not lost
	notable map[*entry]struct{}
	entries []*entry // byUID's values, or nil if that has changed
}

type entry struct {
	mu      sync.Mutex
	pod     atomic.Pointer[Pod]
	dropped bool
}

// ErrUntracked is why a pod gets no record. Its calls are forwarded unguarded.
var ErrUntracked = errors.New("pod not tracked")

func newLedger(pods []*Pod) *Ledger {
	l := &Ledger{byUID: map[string]*entry{}, byID: map[string]indexed{}, present: map[Kind]int{}, notable: map[*entry]struct{}{}}
	for _, p := range pods {
		e := &entry{}
		e.pod.Store(p)
		l.byUID[p.UID] = e
		l.index(e, &Pod{}, p)
	}
	return l
}

// Pod returns the pod with this UID, or nil.
func (l *Ledger) Pod(uid string) *Pod {
	if e := l.entry(uid); e != nil {
		return e.pod.Load()
	}
	return nil
}

func (l *Ledger) entry(uid string) *entry {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byUID[uid]
}

// Pods returns every pod, in no order.
func (l *Ledger) Pods() []*Pod {
	l.mu.RLock()
	entries := l.entries
	l.mu.RUnlock()
	if entries == nil {
		l.mu.Lock()
		entries = make([]*entry, 0, len(l.byUID))
		for _, e := range l.byUID {
			entries = append(entries, e)
		}
		l.entries = entries
		l.mu.Unlock()
	}
	pods := make([]*Pod, len(entries))
	for i, e := range entries {
		pods[i] = e.pod.Load()
	}
	return pods
}

// Record returns the record with exactly this id, and its pod, or nil.
func (l *Ledger) Record(kind Kind, id string) (*Pod, *Record) {
	l.mu.RLock()
	e := l.byID[id].entry
	l.mu.RUnlock()
	if e != nil {
		p := e.pod.Load()
		if r := p.Record(id); r != nil && r.Kind == kind {
			return p, r
		}
	}
	return nil, nil
}

// Resolve is Record for an id or, as runtimes allow, a prefix of just one id.
func (l *Ledger) Resolve(kind Kind, prefix string) (pod *Pod, record *Record) {
	if pod, record = l.Record(kind, prefix); record != nil || prefix == "" {
		return pod, record
	}
	for _, p := range l.Pods() {
		for r := range p.All {
			if r.Kind != kind || !strings.HasPrefix(r.ID, prefix) || r.Lost && !p.IsTombstone(r) {
				continue
			}
			if record != nil {
				return nil, nil
			}
			pod, record = p, r
		}
	}
	return pod, record
}

// Track makes sure that the pod has a record.
func (l *Ledger) Track(uid string, now time.Time) error {
	if uid == "" || len(uid) > MaxUID {
		return fmt.Errorf("%w: its UID is empty or longer than %d bytes", ErrUntracked, MaxUID)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byUID[uid] != nil {
		return nil
	}
	if len(l.byUID) >= MaxPods {
		return fmt.Errorf("%w: the ledger is at its limit of %d pods", ErrUntracked, MaxPods)
	}
	e := &entry{}
	e.pod.Store(&Pod{UID: uid, Born: now})
	l.byUID[uid], l.entries = e, nil
	return nil
}

// Update applies a change to a pod, and returns the pod after it with the
// events that it added to the history. It returns nil, and does not call
// change, if there is no such pod. The change reaches the disk soon, or with
// the next Flush.
func (l *Ledger) Update(uid string, now time.Time, change func(*Pod)) (*Pod, []Event) {
	e := l.entry(uid)
	if e == nil {
		return nil, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dropped {
		return nil, nil
	}
	was := e.pod.Load()
	p := was.next(now, change)
	news := p.news
	p.news = nil
	// Queue before publishing: whoever sees an exit must find it in FlushExits.
	l.store.queue(uid, p, p.ended)
	e.pod.Store(p)
	l.index(e, was, p)
	return p, news
}

// Drop deletes a pod's record, unless it has changed since p was handed out.
func (l *Ledger) Drop(p *Pod) bool {
	e := l.entry(p.UID)
	if e == nil {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dropped || e.pod.Load() != p {
		return false
	}
	e.dropped = true
	l.store.queue(p.UID, nil, false)
	l.index(e, p, &Pod{})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byUID, p.UID)
	l.entries = nil
	return true
}
