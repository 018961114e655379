package inflight

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/state"
)

// Journal keeps the traces of calls where they outlive the process: a small file for each, in a folder beside
// the socket. Under /run that depends on no disk, and a boot empties it. A file is locked while a process
// serves its call. One that is not locked is for the next to adopt.
type Journal string

// Beside returns the journal of the proxies that serve a socket.
func Beside(socket string) Journal { return Journal(socket + ".calls") }

// Used reports whether a proxy has served the socket since the boot.
func (j Journal) Used() bool {
	_, err := os.Stat(j.traces())
	return err == nil
}

// Path names a file in the journal's folder.
func (j Journal) Path(name string) string { return filepath.Join(string(j), name) }

func (j Journal) traces() string { return j.Path("traces") }

// Now is the clock of all traces. It is the same in every process, and is never set.
// A simulation replaces it.
var Now = func() time.Time {
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &sinceBoot) // every kernel has it
	return time.Unix(sinceBoot.Unix())
}

// Trace is what another process needs to finish a call. It has no argument, variable or credential.
type Trace struct {
	state.Trace
	// Client and Exchange are the inodes of the two sockets, and Stream is the call's on the first.
	// They are zero if the call ends with the process.
	Client   uint64 `json:"client,omitempty"`
	Stream   uint32 `json:"stream,omitempty"`
	Exchange uint64 `json:"exchange,omitempty"`
	// Unsent is the request's last byte, which waits for the runtime's first word.
	Unsent []byte `json:"unsent,omitempty"`
	// Deadline is the caller's, if it has one.
	Deadline time.Time `json:"deadline,omitzero"`
	// Method and Outline describe it to an operator.
	Method  string `json:"method,omitempty"`
	Outline []byte `json:"outline,omitempty"`
	// Call is set if the ledger knows of it, under this UID.
	UID  string      `json:"uid,omitempty"`
	Call *state.Call `json:"call,omitempty"`
	// Long is set for a pull or a hook. Detached means that its caller has been answered, and Deadline is then the proxy's.
	Long     *state.LongCall `json:"long,omitempty"`
	Detached bool            `json:"detached,omitempty"`
}

// Entry is a trace that this process has locked.
type Entry struct {
	Trace

	file *os.File
}

// Begin writes a trace. After an error the Entry can still be ended.
func (j Journal) Begin(t Trace) (Entry, error) {
	made := os.MkdirAll(j.traces(), 0o700)
	file, err := os.CreateTemp(j.traces(), string(t.Verb)+"-")
	if err != nil {
		return Entry{Trace: t}, cmp.Or(made, err)
	}
	// Until it is locked the file is empty, and so no trace.
	return Entry{t, file}, errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(t))
}

// amend adds the trace to its file as it now is. If that fails, the next process cancels the call.
func (e Entry) amend() {
	if e.file != nil {
		_ = json.NewEncoder(e.file).Encode(e.Trace)
	}
}

func (e *Entry) read() (found bool) {
	for versions := json.NewDecoder(e.file); versions.Decode(&e.Trace) == nil; {
		found = true
	}
	return found
}

// End removes the trace.
func (e Entry) End() {
	if e.file != nil {
		_ = os.Remove(e.file.Name()) // or else its reply is sent again, which a client ignores
	}
	e.Leave()
}

// Leave keeps the trace for the next process.
func (e Entry) Leave() {
	if e.file != nil {
		_ = e.file.Close()
	}
}

// Adopt returns the traces that no process serves. Each must be ended or left.
func (j Journal) Adopt() (entries []Entry) {
	files, _ := os.ReadDir(j.traces()) // Begin reports a folder that cannot be had
	for _, name := range files {
		file, err := os.OpenFile(filepath.Join(j.traces(), name.Name()), os.O_RDWR|os.O_APPEND, 0)
		if err != nil {
			continue // its call has ended
		}
		var stat unix.Stat_t
		// A call that ends removes its file before it lets go of the lock.
		if e := (Entry{file: file}); e.read() && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil &&
			unix.Fstat(int(file.Fd()), &stat) == nil && stat.Nlink > 0 {
			entries = append(entries, e)
		} else {
			e.Leave()
		}
	}
	return entries
}

// CrashLoop reports whether the socket's proxies keep crashing.
func (j Journal) CrashLoop() bool {
	var left []state.Trace
	for _, e := range j.Adopt() {
		left = append(left, e.Trace.Trace)
		e.Leave()
	}
	return state.CrashLoop(left, Now())
}

// MarkUnwatched notes that calls are forwarded with no ledger.
func (j Journal) MarkUnwatched() error {
	return cmp.Or(os.MkdirAll(string(j), 0o700), os.WriteFile(j.Path("unwatched"), nil, 0o600))
}

// Unwatched reports whether that has been so. Call done once the ledger has taken it in.
func (j Journal) Unwatched() (was bool, done func()) {
	_, err := os.Stat(j.Path("unwatched"))
	return err == nil, func() { _ = os.Remove(j.Path("unwatched")) }
}
