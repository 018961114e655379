package inflight

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cri-ledger/cri-ledger/state"
)

func TestOnlyATraceThatWasLeftIsAdoptedAndOnlyOnce(t *testing.T) {
	journal := Beside(filepath.Join(t.TempDir(), "socket"))
	for id, then := range map[string]func(Entry){"served": func(e Entry) { t.Cleanup(e.End) }, "ended": Entry.End, "left": Entry.Leave} {
		entry, err := journal.Begin(Trace{Trace: state.Trace{Target: id}})
		if err != nil {
			t.Fatal(err)
		}
		then(entry)
	}
	adopted := journal.Adopt()
	if len(adopted) != 1 || adopted[0].Target != "left" || len(journal.Adopt()) != 0 {
		t.Fatalf("adopted %+v, and then %+v", adopted, journal.Adopt())
	}
	adopted[0].End()
	if files, _ := os.ReadDir(journal.traces()); len(files) != 1 {
		t.Errorf("files left: %v", files)
	}
}

func TestACallGoesOnWithNoFolder(t *testing.T) {
	journal := Beside(filepath.Join(os.DevNull, "socket"))
	entry, err := journal.Begin(Trace{})
	if entry.End(); err == nil || len(journal.Adopt()) != 0 || journal.CrashLoop() {
		t.Errorf("error %v, traces %v", err, journal.Adopt())
	}
}
