package store

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/state"
)

// Most of a busy node's pods are only history. Those leave memory and the ledger file
// for the archive, and come back if their UID does. The archive keeps its copy then,
// and the one in memory outranks it, so a crash at any line loses neither.

// archiveAfter is how long a pod stays in memory after its last use, for the calls that trail its removal.
const archiveAfter = 5 * time.Second

// Archive moves pods there, and deletes those that are past their retention or
// [state.PodsOverLimit]. It tells evicted of the latter. It waits for the disk for as long as that takes.
func (l *Ledger) Archive(ctx context.Context, evicted func(*state.Pod)) error {
	if _, err := l.Health(); l.archive == nil || err != nil { // the writer has reported it
		return nil
	}
	if err := l.archive.Load(); err != nil {
		return err
	}
	live := l.Pods()
	for key, goneAt := l.archive.Oldest(); key != "" && ctx.Err() == nil; key, goneAt = l.archive.Oldest() {
		if n, _ := l.archive.Len(); time.Since(goneAt) < l.Policy.Retention {
			if state.PodsOverLimit(n+len(live)) == 0 {
				break
			}
			if p := l.archived(key); p != nil && l.Pod(p.UID()) == nil {
				evicted(p)
			}
		}
		if err := l.archive.Remove(key); err != nil {
			return err
		}
	}
	for _, p := range live {
		if e := p.Entry(l.Policy); e.Archivable && ctx.Err() == nil && l.isUnused(p.UID()) {
			if err := l.archive.Put(archive.Key(p.UID()), p.Encode(), e.GoneAt); err != nil {
				return err
			}
			l.drop(p, (*entry).isUnused)
		}
	}
	return nil
}

func (l *Ledger) isUnused(uid string) bool {
	e := l.entry(uid)
	return e != nil && e.isUnused()
}

func (e *entry) isUnused() bool {
	used := e.used.Load()
	return used == nil || time.Since(*used) >= archiveAfter
}

// archived returns nil unless the archive has a sound pod under the key.
func (l *Ledger) archived(key string) *state.Pod {
	if l.archive == nil || !l.archive.MayHave(key) {
		return nil
	}
	var p *state.Pod
	text, err := l.archive.Read(key)
	if err == nil {
		p, err = state.Decode(text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && l.writer != nil {
		l.log.Warn("an archived pod cannot be read", zap.Error(err))
	}
	return p
}

// unarchive is archived for a call. While the disk fails or hangs, the pod begins anew,
// which for a gone one loses nothing but its history.
func (l *Ledger) unarchive(uid string) *state.Pod {
	key := archive.Key(uid)
	if l.archive == nil || !l.archive.MayHave(key) || l.hungReads.Load() > 0 {
		return nil
	}
	if _, err := l.Health(); err != nil {
		return nil
	}
	found := make(chan *state.Pod, 1)
	go func() { found <- l.archived(key) }()
	select {
	case p := <-found:
		return p
	case <-time.After(flushWait):
		l.hungReads.Add(1)
		go func() { <-found; l.hungReads.Add(-1) }()
		return nil
	}
}

// Lookup is Pod, and looks in the archive too.
func (l *Ledger) Lookup(uid string) *state.Pod {
	if p := l.Pod(uid); p != nil {
		return p
	}
	return l.archived(archive.Key(uid))
}

// MayHaveArchived reports whether the archive has a pod with this [archive.Key], or has not been read yet.
func (l *Ledger) MayHaveArchived(key string) bool { return l.archive != nil && l.archive.MayHave(key) }

// All is Pods, and then reads the archive.
func (l *Ledger) All() (iter.Seq[*state.Pod], error) {
	if l.archive != nil {
		if err := l.archive.Load(); err != nil {
			return nil, err
		}
	}
	return func(yield func(*state.Pod) bool) {
		live := map[string]bool{}
		for _, p := range l.Pods() {
			if live[p.UID()] = true; !yield(p) {
				return
			}
		}
		if l.archive == nil {
			return
		}
		for _, key := range l.archive.Keys() {
			if p := l.archived(key); p != nil && !live[p.UID()] && !yield(p) {
				return
			}
		}
	}, nil
}
