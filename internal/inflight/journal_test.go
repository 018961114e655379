package inflight

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/state"
)

func TestATraceIsCutOnceItsFileIsLetGo(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "socket")
	begin := func(id string) Entry {
		entry, err := Beside(socket).Begin(state.Trace{Verb: state.Hook, Target: id})
		if err != nil {
			t.Fatal(err)
		}
		return entry
	}
	defer begin("served").End()
	begin("ended").End()
	begin("cut").Leave()

	found := Now()
	for _, later := range []time.Duration{0, time.Minute, 2 * state.CutMemory} {
		cuts := map[string]time.Time{}
		for _, trace := range Beside(socket).Traces(found.Add(later)) {
			cuts[trace.Target] = trace.Cut
		}
		served, kept := cuts["served"]
		if expired := later > state.CutMemory; !kept || !served.IsZero() || expired && len(cuts) != 1 || !expired && (len(cuts) != 2 || !cuts["cut"].Equal(found)) {
			t.Errorf("%v after the first look: %v", later, cuts)
		}
	}
	if files, _ := os.ReadDir(socket + ".calls"); len(files) != 1 {
		t.Errorf("files left: %v", files)
	}
}

func TestAJournalSeesItsOwnCallsAsAnotherProcessDoes(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "socket")
	journal := Beside(socket)
	for id, then := range map[string]func(Entry){"served": func(e Entry) { t.Cleanup(e.End) }, "ended": Entry.End, "cut": Entry.Leave} {
		entry, err := journal.Begin(state.Trace{Verb: state.Hook, Target: id})
		if err != nil {
			t.Fatal(err)
		}
		then(entry)
	}
	for reader, j := range map[string]*Journal{"its own": journal, "another": Beside(socket)} {
		cut := map[string]bool{}
		for _, trace := range j.Traces(Now()) {
			cut[trace.Target] = !trace.Cut.IsZero()
		}
		if !maps.Equal(cut, map[string]bool{"served": false, "cut": true}) {
			t.Errorf("%s journal has as cut: %v", reader, cut)
		}
	}
}

func TestACallGoesOnWithNoFolder(t *testing.T) {
	journal := Beside(filepath.Join(os.DevNull, "socket"))
	entry, err := journal.Begin(state.Trace{Verb: state.Hook})
	if entry.End(); err == nil || len(journal.Traces(Now())) != 0 || journal.CrashLoop() {
		t.Errorf("error %v, traces %v", err, journal.Traces(Now()))
	}
}
