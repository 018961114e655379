// Package store holds the ledger: the pods in memory, an index of their records, a group
// commit to the file, and an archive of gone pods. It has no rule of its own.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
	"github.com/cri-ledger/cri-ledger/state"
)

// maxUID is the length in bytes of the longest UID that is tracked.
const maxUID = 512

// Ledger holds the pods. Each pod has its own lock, which only steps take,
// and no lock is held while the disk is written.
type Ledger struct {
	// Policy is that of each step.
	Policy state.Policy

	*writer // nil for a ledger that is only read
	directory
	archive   *archive.Archive // nil for a ledger with no directory
	hungReads atomic.Int32

	mu          sync.RWMutex // guards the maps, not the pods in them
	byUID       map[string]*entry
	byID        map[string]indexed
	present     map[state.Kind]int          // how many records are not lost
	adding      map[*entry]bool             // the pods that add to lists
	corrections map[string]state.Correction // replaced at each change
}

type entry struct {
	mu      sync.Mutex
	pod     atomic.Pointer[state.Pod]
	owed    atomic.Uint64 // the last change that a reply about the pod must wait for
	used    atomic.Pointer[time.Time]
	dropped bool
	indexed state.Entry // guarded by the ledger's lock
}

func newLedger(policy state.Policy) *Ledger {
	return &Ledger{Policy: policy, byUID: map[string]*entry{}, byID: map[string]indexed{}, present: map[state.Kind]int{}, adding: map[*entry]bool{}}
}

// decoder judges a file's records by decoding them, and keeps the result so that none is decoded twice.
type decoder map[string]*state.Pod

func (d decoder) check(uid string, text []byte) error {
	p, err := state.Decode(text)
	if err == nil && p.UID() != uid {
		return fmt.Errorf("it is that of pod %.64q", p.UID())
	}
	d[uid] = p
	return err
}

// Open opens the ledger in dir, or makes one. It fails if another instance holds
// dir or the file's format is newer. While the disk fails, the ledger is in memory.
func Open(dir, machine string, policy state.Policy, log *zap.Logger) (*Ledger, error) {
	decoded := decoder{}
	file, err := ledgerfile.Open(dir, machine, decoded.check, log)
	if err != nil {
		return nil, err
	}
	l := start(file, decoded, policy, log.With(zap.String("dir", dir)))
	l.dir, l.archive = dir, archive.In(dir, machine)
	return l, nil
}

// None returns a ledger that is kept nowhere.
func None() *Ledger { return On(nowhere{}, state.Policy{}, zap.NewNop()) }

type nowhere struct{}

func (nowhere) Load() (map[string][]byte, error)                                 { return nil, nil }
func (nowhere) Commit(map[string][]byte, func() map[string][]byte) (bool, error) { return false, nil }
func (nowhere) Close() error                                                     { return nil }

// On returns a ledger that is kept on disk.
func On(disk Disk, policy state.Policy, log *zap.Logger) *Ledger {
	return start(disk, decoder{}, policy, log)
}

// Read loads the ledger in dir for looking at, and changes nothing on disk. Of a
// damaged file it returns what is sound, along with the error.
func Read(dir string) (*Ledger, error) {
	l, decoded := newLedger(state.Policy{}), decoder{}
	texts, err := ledgerfile.Read(dir, decoded.check)
	l.load(texts, decoded)
	l.archive = archive.In(dir, "")
	return l, err
}

// load adds pods from the file. If that was unreadable for a time, the kubelet
// has gone on without it, so a pod of which the runtime has told meanwhile stays as it is.
func (l *Ledger) load(texts map[string][]byte, decoded decoder) {
	for uid, text := range texts {
		if decoded[uid] == nil && decoded.check(uid, text) != nil {
			continue
		}
		e := l.insert(decoded[uid])
		e.mu.Lock()
		was, known := e.pod.Load(), false
		for range was.Records() {
			known = true
		}
		if was != decoded[uid] && !known && !e.dropped {
			l.queue(uid, decoded[uid])
			l.publish(e, was, decoded[uid])
		}
		e.mu.Unlock()
	}
	clear(decoded)
}

// insert adds a pod, unless there is one with its UID.
func (l *Ledger) insert(p *state.Pod) *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.byUID[p.UID()]
	if e == nil {
		e = &entry{}
		e.pod.Store(p)
		l.byUID[p.UID()] = e
		l.index(e, &state.Pod{}, p)
	}
	return e
}

func (l *Ledger) entry(uid string) *entry {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byUID[uid]
}

// Pod returns the pod with this UID, or nil if there is none in memory.
func (l *Ledger) Pod(uid string) *state.Pod {
	if e := l.entry(uid); e != nil {
		return e.pod.Load()
	}
	return nil
}

// Pods returns every pod that is not archived, in no order.
func (l *Ledger) Pods() []*state.Pod { return l.pods(true) }

// Live is Pods without those that only wait for the archive. A call or a source will tell if one of those returns.
func (l *Ledger) Live() []*state.Pod { return l.pods(false) }

func (l *Ledger) pods(archivable bool) []*state.Pod {
	l.mu.RLock()
	defer l.mu.RUnlock()
	pods := make([]*state.Pod, 0, len(l.byUID))
	for _, e := range l.byUID {
		if archivable || !e.indexed.Archivable {
			pods = append(pods, e.pod.Load())
		}
	}
	return pods
}

// ErrUntracked is why a pod gets no record. Its calls are forwarded unguarded.
var ErrUntracked = errors.New("pod not tracked")

// Track makes sure that the pod has a record, and that it is in memory.
func (l *Ledger) Track(uid string) error {
	l.mu.RLock()
	full := len(l.byUID) >= state.MaxPods && l.byUID[uid] == nil
	l.mu.RUnlock()
	switch {
	case uid == "" || len(uid) > maxUID:
		return fmt.Errorf("%w: its UID is empty or longer than %d bytes", ErrUntracked, maxUID)
	case full:
		return fmt.Errorf("%w: the ledger is at its limit of %d pods", ErrUntracked, state.MaxPods)
	}
	for !l.use(uid) {
		l.insert(cmp.Or(l.unarchive(uid), state.New(uid, time.Now())))
	}
	return nil
}

// use reports whether the pod is in memory, and keeps it from the archive for a while.
func (l *Ledger) use(uid string) bool {
	e := l.entry(uid)
	if e == nil {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.used.Store(new(time.Now()))
	return !e.dropped
}

// Step takes a pod through state.Step, or returns nil if there is no such pod.
// It calls observe under the pod's lock, as a look from before another step could
// make a pod gone that has just come back. The change reaches the disk soon.
func (l *Ledger) Step(uid string, observe func() state.Observation, in state.Input) (*state.Pod, state.Effects) {
	e := l.entry(uid)
	if e == nil {
		return nil, state.Effects{}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dropped {
		return nil, state.Effects{}
	}
	was, node, now := e.pod.Load(), observe(), time.Now()
	p, effects := state.Step(was, l.Policy, node, in, now)
	e.used.Store(&now)
	// Whoever sees the new pod must find the change queued, and owed.
	if change := l.queue(uid, p); effects.Sync == state.BeforeReplying {
		e.owed.Store(change)
		signal(l.hurry) // a prune may come before any reply does
	}
	l.publish(e, was, p)
	return p, effects
}

// FlushOwed waits for the changes that must be on disk before a reply about the pod with this UID.
func (l *Ledger) FlushOwed(uid string) {
	if e := l.entry(uid); e != nil {
		l.wait(e.owed.Load())
	}
}

// Drop deletes a pod's record, unless it has changed since p was handed out.
func (l *Ledger) Drop(p *state.Pod) bool { return l.drop(p, func(*entry) bool { return true }) }

func (l *Ledger) drop(p *state.Pod, may func(*entry) bool) bool {
	e := l.entry(p.UID())
	if e == nil {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dropped || e.pod.Load() != p || !may(e) {
		return false
	}
	e.dropped = true
	l.queue(p.UID(), nil)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index(e, p, &state.Pod{})
	delete(l.byUID, p.UID())
	return true
}
