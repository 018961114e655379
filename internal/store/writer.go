package store

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// flushWait is the longest that a call waits for the disk. Once one has,
	// none waits again until a commit goes through.
	flushWait = 2 * time.Second
	// After a commit that took slowCommit, calls wait only slowWait until one is quicker again.
	slowCommit, slowWait = flushWait * 3 / 4, 100 * time.Millisecond
	// lazyWait is how long a change that nobody waits for may stay in memory.
	// Most ride along with a commit that somebody does wait for.
	lazyWait = 250 * time.Millisecond
)

var (
	errStalled = fmt.Errorf("a write has taken more than %s", flushWait)
	errSlow    = fmt.Errorf("writes take more than %s, and calls do not wait for them", slowCommit)
)

// Disk is where the pods' texts are kept, by UID. See ledgerfile.File.
type Disk interface {
	Load() (map[string][]byte, error)
	Commit(changes map[string][]byte, all func() map[string][]byte) (wrote bool, err error)
	Close() error
}

// writer commits whatever has queued, and keeps what it could not commit for the next try.
type writer struct {
	disk    Disk
	log     *zap.Logger
	decoded decoder // nil once the disk has been read

	dirtied, hurry, quit, stopped chan struct{}

	// Changes are numbered in order. written is the last that is on disk.
	written, commits atomic.Uint64

	queueMu sync.Mutex
	dirty   map[string]*state.Pod
	queued  uint64
	err     error
	slow    bool
	tried   chan struct{} // closed at the end of each try
}

func start(disk Disk, decoded decoder, policy state.Policy, log *zap.Logger) *Ledger {
	l := newLedger(policy)
	l.writer = &writer{
		disk: disk, log: log, decoded: decoded, dirty: map[string]*state.Pod{},
		dirtied: make(chan struct{}, 1), hurry: make(chan struct{}, 1),
		quit: make(chan struct{}), stopped: make(chan struct{}), tried: make(chan struct{}),
		queued: 1, // so that the first try, which makes the file, is waited for
	}
	_ = l.loadOnce() // the first try repeats and reports a failure
	go l.run()
	l.Flush()
	return l
}

func (l *Ledger) loadOnce() error {
	if l.decoded == nil {
		return nil
	}
	texts, err := l.disk.Load()
	if err == nil {
		l.load(texts, l.decoded)
		l.decoded = nil
	}
	return err
}

// Health returns the number of commits so far, and why changes stay in memory, if they do.
func (w *writer) Health() (commits uint64, err error) {
	w.queueMu.Lock()
	defer w.queueMu.Unlock()
	if w.err == nil && w.slow && w.written.Load() < w.queued {
		return w.commits.Load(), errSlow
	}
	return w.commits.Load(), w.err
}

// Close writes what has queued, and lets go of the disk. Later changes stay in memory.
func (w *writer) Close() error {
	close(w.quit)
	select {
	case <-w.stopped:
	case <-time.After(flushWait):
		return fmt.Errorf("close the ledger: %w", errStalled)
	}
	_, err := w.Health()
	return errors.Join(err, w.disk.Close())
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// queue returns the change's number. A nil pod is a deletion.
func (w *writer) queue(uid string, p *state.Pod) uint64 {
	w.queueMu.Lock()
	defer w.queueMu.Unlock()
	w.dirty[uid] = p
	w.queued++
	signal(w.dirtied)
	return w.queued
}

// Flush waits until every change so far is on disk, or the disk has failed.
func (w *writer) Flush() {
	w.queueMu.Lock()
	upTo := w.queued
	w.queueMu.Unlock()
	w.wait(upTo)
}

// Sync is Flush, and says why the changes may not be on disk.
func (w *writer) Sync() error {
	w.Flush()
	_, err := w.Health()
	return err
}

func (w *writer) wait(upTo uint64) {
	if w.written.Load() >= upTo {
		return
	}
	limit, slowLimit := time.After(flushWait), time.After(slowWait)
	for {
		var impatient <-chan time.Time
		w.queueMu.Lock()
		tried, over := w.tried, w.err != nil || w.written.Load() >= upTo
		if w.slow {
			impatient = slowLimit
		}
		w.queueMu.Unlock()
		if over {
			return
		}
		signal(w.hurry)
		select {
		case <-tried:
		case <-impatient:
			return
		case <-w.stopped:
			return
		case <-limit:
			w.queueMu.Lock()
			if w.written.Load() < upTo {
				w.report(errStalled)
			}
			w.queueMu.Unlock()
			return
		}
	}
}

func (l *Ledger) run() {
	defer close(l.stopped)
	for quit := false; !quit; {
		select {
		case <-l.quit:
			quit = true
		case <-l.hurry:
		case <-l.dirtied:
			select {
			case <-l.quit:
				quit = true
			case <-l.hurry:
			case <-time.After(lazyWait):
			}
		}
		l.try()
	}
}

func (l *Ledger) try() {
	err := l.loadOnce() // nothing is written over a file that has not been read
	l.queueMu.Lock()
	batch, upTo := l.dirty, l.queued
	l.dirty = map[string]*state.Pod{}
	l.queueMu.Unlock()
	began, commits := time.Now(), l.commits.Load()
	if err == nil {
		err = l.commit(batch)
	}

	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	if took := time.Since(began); l.commits.Load() > commits {
		if took >= slowCommit && !l.slow {
			l.log.Warn("the ledger's disk is slow: calls do not wait for it, and a crash would lose the last few seconds", zap.Duration("commit", took))
		}
		l.slow = took >= slowCommit
	}
	if err == nil {
		l.written.Store(upTo)
	} else {
		maps.Copy(batch, l.dirty)
		l.dirty = batch
		signal(l.dirtied)
	}
	l.report(err)
	close(l.tried)
	l.tried = make(chan struct{})
}

func (l *Ledger) commit(batch map[string]*state.Pod) error {
	changes := map[string][]byte{}
	for uid, p := range batch {
		if changes[uid] = nil; p != nil {
			changes[uid] = p.Encode()
		}
	}
	wrote, err := l.disk.Commit(changes, func() map[string][]byte {
		all := map[string][]byte{}
		for _, p := range l.Pods() {
			all[p.UID()] = p.Encode()
		}
		return all
	})
	if wrote {
		l.commits.Add(1)
	}
	return err
}

// report records the disk's state, and logs a change of it. queueMu is held.
func (w *writer) report(err error) {
	switch {
	case err != nil && w.err == nil:
		w.log.Error("the ledger is not reaching the disk: serving from memory, and a restart would lose what is learnt meanwhile", zap.Error(err))
	case err == nil && w.err != nil:
		w.log.Info("the ledger is on disk again")
	}
	w.err = err
}
