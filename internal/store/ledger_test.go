package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
	"github.com/cri-ledger/cri-ledger/state"
)

func open(t testing.TB, dir string) *Ledger {
	t.Helper()
	l, err := Open(dir, "fixture", state.Policy{Retention: time.Hour}, zap.NewNop())
	check.Must(t, err)
	return l
}

func unseen() state.Observation { return state.Observation{} }

// finish records a pod whose one container has exited.
func finish(t testing.TB, l *Ledger, uid string, code int32) {
	t.Helper()
	check.Must(t, l.Track(uid))
	wire := bytes.Repeat([]byte{'x'}, 600)
	l.Step(uid, unseen, state.Adopted{
		Status: state.Status{Kind: state.Sandbox, ID: "s-" + uid, State: state.Exited, Wire: wire}, Pod: &state.Identity{Name: uid, Origin: state.FromAPI},
	})
	l.Step(uid, unseen, state.Adopted{
		Status: state.Status{Kind: state.Container, ID: "c-" + uid, SandboxID: "s-" + uid, State: state.Exited, ExitCode: code, Wire: wire},
	})
}

// filled returns a directory with a closed ledger of n pods.
func filled(t testing.TB, n int) string {
	t.Helper()
	dir := t.TempDir()
	l := open(t, dir)
	for i := range n {
		finish(t, l, strconv.Itoa(i), 0)
	}
	check.Must(t, l.Close())
	return dir
}

// disk is one that a test can stall or fail.
type disk struct {
	mu      sync.Mutex
	texts   map[string][]byte
	loadErr error
	stall   chan struct{}
	takes   atomic.Int64 // each commit
}

func (d *disk) Load() (map[string][]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.texts), d.loadErr
}

func (d *disk) Commit(changes map[string][]byte, _ func() map[string][]byte) (bool, error) {
	if d.stall != nil {
		<-d.stall
	}
	time.Sleep(time.Duration(d.takes.Load()))
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.Copy(d.texts, changes)
	maps.DeleteFunc(d.texts, func(_ string, text []byte) bool { return text == nil })
	return true, nil
}

func (d *disk) Close() error { return nil }

func (d *disk) expect(t *testing.T, when string, uids ...string) {
	t.Helper()
	texts, _ := d.Load()
	if got := slices.Sorted(maps.Keys(texts)); !slices.Equal(got, uids) {
		t.Errorf("on disk %s: want %v, got %v", when, uids, got)
	}
}

// The fixture's one pod has every field of format 1 set.
func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/format-1.db")
	check.Must(t, err)
	dir := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(dir, ledgerfile.Name), data, 0o600))
	texts, err := ledgerfile.Read(dir, decoder{}.check)
	check.Must(t, err)
	l := open(t, dir)
	defer l.Close()

	var written, kept map[string]any
	check.Must(t, json.Unmarshal(texts["uid"], &written))
	check.Must(t, json.Unmarshal(l.Pod("uid").Encode(), &kept))
	// A lost record is past doubt, and no release wrote one that was both.
	delete(written["records"].([]any)[0].(map[string]any), "doubtful")
	delete(written["progress"].(map[string]any), "next") // each try begins at the first action, so only the last stage is kept
	delete(kept["progress"].(map[string]any), "holds")   // the same as held, in the form that has codes
	if diff := cmp.Diff(written, kept); diff != "" || len(l.Pods()) != 1 {
		t.Errorf("%d pods (-written +kept)\n%s", len(l.Pods()), diff)
	}
	if p, r := l.Record(state.Container, "c"); p == nil || r.ExitCode != 4 || !r.Lost() || !r.Hidden() || !p.Summary().Gone {
		t.Errorf("its record is %+v", r)
	}
}

func TestOnePodsRecordDoesNotPassForAnothers(t *testing.T) {
	if err := (decoder{}).check("other", state.New("uid", time.Now()).Encode()); err == nil {
		t.Error("it passes")
	}
}

func TestAReplyWaitsOnlyForWhatItsOwnPodOwes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{texts: map[string][]byte{}}
		l := On(d, state.Policy{Retention: time.Hour}, zap.NewNop())
		defer l.Close()
		d.takes.Store(int64(time.Millisecond))
		check.Must(t, l.Track("idle"))
		l.Step("idle", unseen, state.Tick{})
		finish(t, l, "ended", 3)
		l.FlushOwed("idle")
		d.expect(t, "for the idle pod")
		l.FlushOwed("ended")
		d.expect(t, "for the pod that ended", "ended", "idle")
		finish(t, l, "unasked", 3)
		time.Sleep(lazyWait / 10)
		d.expect(t, "with no reply", "ended", "idle", "unasked")
	})
}

func TestASlowDiskIsWaitedForOnceAndAgainWhenItIsQuick(t *testing.T) {
	for _, commit := range []time.Duration{flushWait - 100*time.Millisecond, flushWait + 100*time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			d := &disk{texts: map[string][]byte{}}
			l := On(d, state.Policy{Retention: time.Hour}, zap.NewNop())
			defer l.Close()
			d.takes.Store(int64(commit))
			var waited time.Duration
			for range 10 {
				finish(t, l, "slow", 0)
				began := time.Now()
				l.Flush()
				waited += time.Since(began)
				time.Sleep(3 * flushWait)
			}
			if waited > flushWait+9*slowWait {
				t.Errorf("with commits of %v, ten calls waited %v", commit, waited)
			}
			d.takes.Store(int64(slowWait / 2))
			finish(t, l, "a", 0)
			l.Flush()
			d.takes.Store(int64(slowCommit / 2))
			finish(t, l, "b", 0)
			check.Must(t, l.Sync())
			d.expect(t, "once it is quick", "a", "b", "slow")
			d.takes.Store(0)
		})
	}
}

func TestAStalledDiskHoldsUpOneCallAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{texts: map[string][]byte{}}
		l := On(d, state.Policy{Retention: time.Hour}, zap.NewNop())
		defer l.Close()
		synctest.Wait()
		d.stall = make(chan struct{})
		began := time.Now()
		finish(t, l, "a", 0)
		l.Flush()
		finish(t, l, "b", 0)
		l.FlushOwed("b")
		if _, err := l.Health(); !errors.Is(err, errStalled) || l.Pod("b") == nil || time.Since(began) != flushWait {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
		close(d.stall)
		synctest.Wait()
		l.Flush()
		d.expect(t, "once it is back", "a", "b")
	})
}

func TestAFileThatCannotBeReadAtFirstIsNotWrittenOverAndCountsOnceItCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{texts: map[string][]byte{}}
		l := On(d, state.Policy{Retention: time.Hour}, zap.NewNop())
		for _, uid := range []string{"listed", "rerun", "untouched"} {
			finish(t, l, uid, 3)
		}
		check.Must(t, l.Close())

		d.loadErr = errors.New("input/output error")
		l = On(d, state.Policy{Retention: time.Hour}, zap.NewNop())
		defer l.Close()
		check.Must(t, l.Track("listed"))
		l.Step("listed", unseen, state.Tick{})
		finish(t, l, "rerun", 4)
		finish(t, l, "new", 5)
		time.Sleep(time.Minute)
		if _, err := l.Health(); err == nil || l.Pod("untouched") != nil {
			t.Errorf("meanwhile: %v", err)
		}
		d.expect(t, "meanwhile", "listed", "rerun", "untouched")

		d.mu.Lock()
		d.loadErr = nil
		d.mu.Unlock()
		time.Sleep(time.Minute)
		restarted := On(d, state.Policy{Retention: time.Hour}, zap.NewNop())
		defer restarted.Close()
		for uid, want := range map[string]int32{"listed": 3, "rerun": 4, "untouched": 3, "new": 5} {
			for _, l := range []*Ledger{l, restarted} {
				if _, r := l.Record(state.Container, "c-"+uid); r.ExitCode != want {
					t.Errorf("%s: want exit code %d, got %d", uid, want, r.ExitCode)
				}
			}
		}
	})
}

func TestAStepThatChangesNothingWritesNothing(t *testing.T) {
	l := open(t, filled(t, 3))
	defer l.Close()
	before, _ := l.Health()
	l.Step("1", unseen, state.Tick{})
	l.Flush()
	if after, _ := l.Health(); after != before {
		t.Errorf("%d commits", after-before)
	}
}

func TestADroppedPodLeavesTheDisk(t *testing.T) {
	dir := filled(t, 2)
	l := open(t, dir)
	stale := l.Pod("0")
	fresh, _ := l.Step("0", unseen, state.Seal{})
	if l.Drop(stale) || !l.Drop(fresh) {
		t.Error("only a pod that has not changed since it was judged may be dropped")
	}
	check.Must(t, l.Close())
	again, err := Read(dir)
	check.Must(t, err)
	if p, _ := l.Record(state.Container, "c-0"); p != nil || again.Pod("0") != nil || again.Pod("1") == nil {
		t.Errorf("in memory %v, on disk %v", p, again.Pods())
	}
}

func TestAPodIsNotTrackedWithABadUIDOrPastTheLimit(t *testing.T) {
	l := newLedger(state.Policy{})
	expectUntracked := func(uid string) {
		t.Helper()
		if err := l.Track(uid); !errors.Is(err, ErrUntracked) {
			t.Errorf("%.10q: got %v", uid, err)
		}
	}
	expectUntracked("")
	expectUntracked(strings.Repeat("u", maxUID+1))
	for i := range state.MaxPods {
		check.Must(t, l.Track(strconv.Itoa(i)))
	}
	expectUntracked("one more")
	check.Must(t, l.Track("0"))
}

// BenchmarkCommit shows that a commit's cost does not depend on the other pods.
func BenchmarkCommit(b *testing.B) {
	for _, pods := range []int{110, 1100, 11000} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			l := open(b, filled(b, pods))
			defer l.Close()
			b.ReportAllocs()
			for b.Loop() {
				l.Step("0", unseen, state.TombstonesEvicted{}) // it has none, so this only renews a line of its history
				l.Flush()
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, pods := range []int{1110, 11100} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			dir := filled(b, pods)
			b.ReportAllocs()
			for b.Loop() {
				check.Must(b, open(b, dir).Close())
			}
		})
	}
}
