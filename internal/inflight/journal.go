// Package inflight keeps the traces of calls where they outlive the process: a
// small file for each, in a folder beside the socket. Under /run that depends on
// no disk, and a boot empties it.
//
// A file is locked while its call is served. One that is not locked is of a call
// that was cut, whichever process had it and however that ended.
package inflight

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/state"
)

// Journal is the folder of traces. A nil one keeps none.
type Journal struct {
	dir string
	mu  sync.Mutex // held while files are read, as that may rewrite them
	// own has the record of each call that was begun here and is still served, by path. It saves each call the reading of all the others.
	own sync.Map
}

// Beside returns the journal of the proxies that serve a socket.
func Beside(socket string) *Journal { return &Journal{dir: socket + ".calls"} }

// Now is the clock of all traces. It is the same in every process, and is never set.
// A simulation replaces it.
var Now = func() time.Time {
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &sinceBoot) // every kernel has it
	return time.Unix(sinceBoot.Unix())
}

// Entry is the trace of a call that this process serves.
type Entry struct {
	file    *os.File
	journal *Journal
}

// record is a file's content.
type record struct {
	state.Trace
	Origin
}

// Begin writes a call's trace. After an error the Entry can still be ended.
func (j *Journal) Begin(t state.Trace) (Entry, error) { return j.BeginFrom(Origin{}, t) }

// BeginFrom is Begin for a call that another process can answer.
func (j *Journal) BeginFrom(from Origin, t state.Trace) (Entry, error) {
	if j == nil {
		return Entry{}, nil
	}
	made := os.MkdirAll(j.dir, 0o700)
	file, err := os.CreateTemp(j.dir, string(t.Verb)+"-")
	if err != nil {
		return Entry{}, cmp.Or(made, err)
	}
	// Until it is locked the file is empty, and so no trace.
	if err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(record{t, from})); err == nil {
		j.own.Store(file.Name(), record{t, from})
	}
	return Entry{file, j}, err
}

// End removes the trace.
func (e Entry) End() {
	if e.file != nil {
		_ = os.Remove(e.file.Name()) // or else it passes for a cut call, which costs a retry
	}
	e.Leave()
}

// Leave keeps the trace, as that of a cut call.
func (e Entry) Leave() {
	if e.file != nil {
		e.journal.own.Delete(e.file.Name())
		_ = e.file.Close()
	}
}

// Traces returns them all. Those that are newly found to be cut get now as their time.
func (j *Journal) Traces(now time.Time) (traces []state.Trace) {
	j.each(func(path string, t record, served bool) {
		if !served && t.Cut.IsZero() {
			t.Cut = now
			text, _ := json.Marshal(t) // what was decoded encodes
			_ = os.WriteFile(path, text, 0o600)
		}
		if t.Expired(now) {
			_ = os.Remove(path)
		} else {
			traces = append(traces, t.Trace)
		}
	})
	return traces
}

// CrashLoop reports whether the socket's proxies keep crashing.
func (j *Journal) CrashLoop() bool {
	var cut []state.Trace
	j.each(func(_ string, t record, served bool) {
		if !served {
			cut = append(cut, t.Trace)
		}
	})
	return state.CrashLoop(cut, Now())
}

func (j *Journal) each(visit func(path string, t record, served bool)) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	entries, _ := os.ReadDir(j.dir) // Begin reports a folder that cannot be had
	for _, entry := range entries {
		path := filepath.Join(j.dir, entry.Name())
		if r, ok := j.own.Load(path); ok {
			visit(path, r.(record), true)
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			continue // its call has ended
		}
		var (
			t    record
			stat unix.Stat_t
		)
		if json.NewDecoder(file).Decode(&t) == nil {
			// A call that ends removes its file before it lets go of the lock.
			served := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
			if unix.Fstat(int(file.Fd()), &stat) == nil && stat.Nlink > 0 {
				visit(path, t, served)
			}
		}
		_ = file.Close() // nothing was written
	}
}

func (j *Journal) unwatched() string { return filepath.Join(j.dir, "unwatched") }

// MarkUnwatched notes that calls are forwarded with no ledger.
func (j *Journal) MarkUnwatched() error {
	return cmp.Or(os.MkdirAll(j.dir, 0o700), os.WriteFile(j.unwatched(), nil, 0o600))
}

// Unwatched reports whether that has been so. Call done once the ledger has taken it in.
func (j *Journal) Unwatched() (was bool, done func()) {
	_, err := os.Stat(j.unwatched())
	return err == nil, func() { _ = os.Remove(j.unwatched()) }
}
