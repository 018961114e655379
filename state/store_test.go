package state

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func open(t testing.TB, dir, machine string) *Ledger {
	t.Helper()
	l, err := Open(dir, machine, zap.NewNop())
	must(t, err)
	return l
}

// finish records a pod whose one container has exited.
func finish(t testing.TB, l *Ledger, uid string, code int32) {
	t.Helper()
	must(t, l.Track(uid, epoch))
	status := bytes.Repeat([]byte{'x'}, 600)
	l.Update(uid, epoch, func(p *Pod) {
		p.Adopt(Record{Kind: Sandbox, ID: "s-" + uid, Reading: Reading{State: Exited, Status: status}}, &Identity{Name: uid, Origin: "file"})
		p.Adopt(Record{Kind: Container, ID: "c-" + uid, SandboxID: "s-" + uid, Reading: Reading{State: Exited, ExitCode: code, Status: status}}, nil)
	})
}

// filled returns a directory with a closed ledger of n pods.
func filled(t testing.TB, n int) string {
	t.Helper()
	dir := t.TempDir()
	l := open(t, dir, "here")
	for i := range n {
		finish(t, l, strconv.Itoa(i), 0)
	}
	must(t, l.Close())
	return dir
}

// onDisk returns the UIDs in a copy of the file as it is now.
func onDisk(t *testing.T, dir string) (uids []string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, FileName))
	must(t, err)
	copied := t.TempDir()
	must(t, os.WriteFile(filepath.Join(copied, FileName), data, 0o600))
	l, err := Read(copied)
	must(t, err)
	for _, p := range l.Pods() {
		uids = append(uids, p.UID)
	}
	slices.Sort(uids)
	return uids
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// fixturePod has every field of format 1 set.
func fixturePod() *Pod {
	return &Pod{
		UID: "uid", Namespace: "ns", Name: "name", Origin: "file", Ignore: true, RunOnce: true, Cgroup: "/kubepods/poduid", Born: epoch,
		Records: []Record{{
			Kind: Container, ID: "c", Attempt: 2, SandboxID: "s", Name: "main",
			Reading: Reading{State: Exited, CreatedAt: 3, ExitCode: 4, Reason: "Error", LogPath: "/log", Status: []byte{10, 1, 'c'}},
			Intent:  true, Starting: true, Stopped: true, Lost: true, LostAt: 5, Hidden: true, HiddenFrom: "kubelet", Past: true, Doubtful: true,
		}},
		Seen: "seen", SeenBy: "kubelet", Dir: Dir{Pods: FileID{6, 7}, Pod: FileID{8, 9}}, ListedIn: "node",
		Spec:     &Spec{Policy: Never, Init: []string{"init"}, Sidecars: []string{"side"}, Main: []string{"main"}, OwnRules: true},
		APIPhase: Failed, APIReason: "Evicted", InPodsAPI: true, Sealed: true, Forgotten: true,
		Refusals: 10, Valves: []Valve{{Container: "main", Placed: true, Shown: true, Asks: 1}}, Overruled: true,
		GoneAt: epoch, Vanished: true, Progress: Progress{Since: epoch, Next: RemoveCgroup, Held: []string{"held"}, Left: []string{"left"}},
		History: []Event{{Time: epoch, Kind: EventLost, Detail: "detail"}},
	}
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	for version := 1; version <= format; version++ {
		data, err := os.ReadFile(fmt.Sprintf("testdata/format-%d.db", version))
		must(t, err)
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, FileName), data, 0o600))
		l := open(t, dir, "fixture")
		if diff := cmp.Diff([]*Pod{fixturePod()}, l.Pods(), cmpopts.IgnoreUnexported(Pod{}, Record{})); diff != "" {
			t.Errorf("format %d (-want +got)\n%s", version, diff)
		}
		must(t, l.Close())
	}
}

func TestAnExitIsOnDiskAfterFlushExits(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	l := open(t, dir, "here")
	defer l.Close()
	finish(t, l, "a", 3)
	l.FlushExits()
	if got := onDisk(t, dir); !slices.Equal(got, []string{"a"}) {
		t.Errorf("on disk: %v", got)
	}
	for path, want := range map[string]os.FileMode{dir: 0o700, filepath.Join(dir, FileName): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: want mode %o, got %v, %v", path, want, info.Mode(), err)
		}
	}
}

func TestAnUpdateThatChangesNothingWritesNothing(t *testing.T) {
	l := open(t, filled(t, 3), "here")
	defer l.Close()
	l.Update("1", epoch, func(*Pod) {})
	l.Flush()
	if n := l.Health().Commits; n != 0 {
		t.Errorf("%d commits", n)
	}
}

func TestADroppedPodLeavesTheDisk(t *testing.T) {
	dir := filled(t, 2)
	l := open(t, dir, "here")
	defer l.Close()
	stale := l.Pod("0")
	fresh, _ := l.Update("0", epoch, (*Pod).Seal)
	if l.Drop(stale) || !l.Drop(fresh) {
		t.Error("only a pod that has not changed since it was judged may be dropped")
	}
	l.Flush()
	if _, r := l.Record(Container, "c-0"); r != nil || !slices.Equal(onDisk(t, dir), []string{"1"}) {
		t.Errorf("record %v, on disk %v", r, onDisk(t, dir))
	}
}

func TestASecondInstanceIsRefused(t *testing.T) {
	dir := t.TempDir()
	defer open(t, dir, "here").Close()
	if _, err := Open(dir, "here", zap.NewNop()); err == nil || !strings.Contains(err.Error(), "another cri-ledger holds") {
		t.Errorf("got %v", err)
	}
}

func TestANewerFormatIsRefusedAndLeftAsItIs(t *testing.T) {
	dir := filled(t, 1)
	path := filepath.Join(dir, FileName)
	db, err := bolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(format+1))) }))
	must(t, db.Close())
	before, err := os.ReadFile(path)
	must(t, err)
	if _, err := Open(dir, "elsewhere", zap.NewNop()); !errors.Is(err, errNewer) {
		t.Errorf("got %v", err)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		t.Error("the file changed")
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestABadLedgerIsSetAsideAndTheNodeGoesOn(t *testing.T) {
	const metaPages = 2 * 4096
	for name, spoil := range map[string]func([]byte) []byte{
		"empty":                 func([]byte) []byte { return nil },
		"cut in its meta pages": func(b []byte) []byte { return b[:5000] },
		"cut after them":        func(b []byte) []byte { return b[:3*metaPages] },
		"overwritten":           func(b []byte) []byte { return noise(len(b)) },
		"pages overwritten":     func(b []byte) []byte { return append(b[:metaPages], noise(len(b)-metaPages)...) },
		"pages zeroed":          func(b []byte) []byte { return append(b[:metaPages], make([]byte, len(b)-metaPages)...) },
		"one value changed":     func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"name":"7"`), []byte(`"name":"8"`)) },
		"from another machine":  func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("here"), []byte("away")) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := filled(t, 50)
			path := filepath.Join(dir, FileName)
			data, err := os.ReadFile(path)
			must(t, err)
			data = spoil(data)
			must(t, os.WriteFile(path, data, 0o600))

			l := open(t, dir, "here")
			defer l.Close()
			finish(t, l, "new", 0)
			l.Flush()
			health := l.Health()
			if got := onDisk(t, dir); health.Err != nil || len(health.SetAside) != 1 || !slices.Equal(got, []string{"new"}) {
				t.Fatalf("health %+v, on disk %v", health, got)
			}
			if kept, _ := os.ReadFile(health.SetAside[0]); !bytes.Equal(kept, data) {
				t.Error("the file that was set aside has changed")
			}
		})
	}
}

func TestALedgerSpoiltInUseIsWrittenAgainFromMemory(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"deleted":     os.Remove,
		"truncated":   func(path string) error { return os.Truncate(path, 0) },
		"overwritten": func(path string) error { return os.WriteFile(path, noise(1<<20), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := filled(t, 2)
			l := open(t, dir, "here")
			defer l.Close()
			must(t, spoil(filepath.Join(dir, FileName)))
			finish(t, l, "2", 0)
			l.Flush()
			await(t, "a commit", func() bool { return l.Health().Err == nil })
			if got := onDisk(t, dir); !slices.Equal(got, []string{"0", "1", "2"}) {
				t.Errorf("on disk: %v", got)
			}
		})
	}
}

func TestAStalledDiskHoldsUpOneCallAndLosesNothing(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, "here")
	defer l.Close()
	stall, err := l.store.db.Begin(true) // the writer blocks on this as it would on a sync
	must(t, err)

	finish(t, l, "a", 0)
	l.Flush()
	finish(t, l, "b", 0)
	l.FlushExits()
	if err := l.Health().Err; !errors.Is(err, errStalled) || l.Pod("b") == nil {
		t.Errorf("health: %v", err)
	}

	must(t, stall.Rollback())
	await(t, "the disk", func() bool { return l.Health().Err == nil })
	l.Flush()
	if got := onDisk(t, dir); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("on disk: %v", got)
	}
}

func FuzzDecodePod(f *testing.F) {
	value, err := encodePod(fixturePod())
	must(f, err)
	f.Add(value[4:])
	f.Add([]byte(`{"uid":"uid","records":[{},{"kind":"container","state":"?","lost":true}],"spec":{},"progress":{"next":99}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := decodePod("uid", append([]byte{0, 0, 0, 1}, text...)); err == nil {
			t.Fatal("a wrong checksum passed")
		}
		p, err := decodePod("uid", sealed(text))
		if err != nil {
			return
		}
		// Whatever loads must bear the rules, and be written as what it then is.
		p = p.next(epoch, func(p *Pod) { p.RunSandbox(Call{}, SandboxRequest{}); p.Held() })
		value, err := encodePod(p)
		must(t, err)
		again, err := decodePod("uid", value)
		must(t, err)
		if again.Verdict() != p.Verdict() {
			t.Fatalf("%v became %v", p.Verdict(), again.Verdict())
		}
	})
}

// BenchmarkCommit shows that a commit's cost does not depend on the other pods.
func BenchmarkCommit(b *testing.B) {
	for _, pods := range []int{110, 1100, 11000} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			l := open(b, filled(b, pods), "here")
			defer l.Close()
			b.ReportAllocs()
			for b.Loop() {
				l.Update("0", epoch, func(p *Pod) { p.Refusals++ })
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
				must(b, open(b, dir, "here").Close())
			}
		})
	}
}
