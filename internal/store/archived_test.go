package store

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/state"
)

// reclaim takes a pod from finish to the end of its life.
func reclaim(t *testing.T, l *Ledger, uid string) {
	t.Helper()
	stopped := func() state.Observation {
		return state.Observation{Kubelet: state.Kubelet{State: state.KubeletStopped}}
	}
	finish(t, l, uid, 7)
	for _, in := range []state.Input{state.NotFound{ID: "c-" + uid}, state.NotFound{ID: "s-" + uid}, state.Deleted{}} {
		l.Step(uid, stopped, in)
	}
	tried := state.Try{Task: l.Pod(uid).Next(l.Policy, state.Try{}, time.Now()).Task, Holdings: state.Holdings{}, Taken: state.Actions()}
	for _, action := range tried.Taken {
		tried.Holdings[action] = nil
	}
	l.Step(uid, stopped, tried)
}

// sweep lets time pass, archives, and returns the UIDs that were evicted.
func sweep(t *testing.T, l *Ledger, after time.Duration) (evicted []string) {
	t.Helper()
	time.Sleep(after)
	check.Must(t, l.Archive(t.Context(), func(p *state.Pod) { evicted = append(evicted, p.UID()) }))
	return evicted
}

// expectPods takes the sorted UIDs, with those of archived pods in brackets.
func expectPods(t *testing.T, l *Ledger, when, want string) {
	t.Helper()
	all, err := l.All()
	check.Must(t, err)
	var got []string
	for p := range all {
		got = append(got, map[bool]string{true: p.UID(), false: "[" + p.UID() + "]"}[l.Pod(p.UID()) != nil])
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		t.Errorf("%s: want %s, got %s", when, want, got)
	}
}

func TestAGonePodMovesToTheArchiveComesBackWholeAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l := open(t, dir)
		finish(t, l, "kept", 0)
		reclaim(t, l, "../gone")
		text := string(l.Pod("../gone").Encode())
		sweep(t, l, time.Second)
		expectPods(t, l, "just after its last use", "../gone kept")
		sweep(t, l, archiveAfter)
		expectPods(t, l, "later", "[../gone] kept")
		check.Must(t, l.Close())

		offline, err := Read(dir)
		check.Must(t, err)
		expectPods(t, offline, "in the files", "[../gone] kept")

		l = open(t, dir)
		defer l.Close()
		check.Must(t, l.Track("../gone")) // before the index is made
		if got := string(l.Pod("../gone").Encode()); got != text {
			t.Errorf("it went as %s, and came back as %s", text, got)
		}
		sweep(t, l, time.Second)
		expectPods(t, l, "while it is in both places", "../gone kept")
		sweep(t, l, 50*time.Minute)
		expectPods(t, l, "within the retention", "[../gone] kept")
		if evicted := sweep(t, l, 10*time.Minute); evicted != nil {
			t.Errorf("%v count as evicted", evicted)
		}
		if files, _ := os.ReadDir(filepath.Join(dir, "archive")); len(files) > 0 || l.Lookup("../gone") != nil {
			t.Errorf("past the retention there are %v", files)
		}
	})
}

func TestTheOldestArchivedPodsMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, t.TempDir())
		defer l.Close()
		for _, uid := range []string{"first", "second", "third"} {
			reclaim(t, l, uid)
			time.Sleep(time.Second)
		}
		sweep(t, l, archiveAfter)
		for i := range state.MaxPods*19/20 - 1 {
			check.Must(t, l.Track(strconv.Itoa(i)))
		}
		if evicted := sweep(t, l, 0); !slices.Equal(evicted, []string{"first", "second"}) || l.Lookup("third") == nil || l.Lookup("first") != nil {
			t.Errorf("evicted %v", evicted)
		}
	})
}

func TestAFaultyArchiveLosesNoPodInMemoryAndShowsNoWrongOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l := open(t, dir)
		reclaim(t, l, "flipped")
		reclaim(t, l, "sound")
		blocker := filepath.Join(dir, "archive", "new", "in the way")
		check.Must(t, os.MkdirAll(blocker, 0o700))
		time.Sleep(archiveAfter)
		if err := l.Archive(t.Context(), nil); err == nil {
			t.Error("no fault is reported")
		}
		expectPods(t, l, "while nothing can be written", "flipped sound")
		check.Must(t, os.Remove(blocker))
		check.Must(t, os.Remove(filepath.Dir(blocker)))
		sweep(t, l, 0)

		path := filepath.Join(dir, "archive", archive.Key("flipped"))
		text, err := os.ReadFile(path)
		check.Must(t, err)
		check.Must(t, os.WriteFile(path, []byte(strings.Replace(string(text), `"exitCode":7`, `"exitCode":6`, 1)), 0o600))
		expectPods(t, l, "after a bit has flipped", "[sound]")
		check.Must(t, l.Close())

		l, err = Open(dir, "another machine", state.Policy{Retention: time.Hour}, zap.NewNop())
		check.Must(t, err)
		defer l.Close()
		expectPods(t, l, "on a clone", "")
	})
}
