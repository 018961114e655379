package ledgerfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestTheFirstCommitMakesAPrivateFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	if _, err := Read(dir, valid); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Read: %v", err)
	}
	l := load(t, dir)
	defer l.Close()
	l.commit(t, nil)
	expectOnDisk(t, dir, nil)
	for path, want := range map[string]os.FileMode{dir: 0o700, filepath.Join(dir, Name): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: want mode %o, got %v, %v", path, want, info, err)
		}
	}
}

func TestACommitThatChangesNothingWritesNothing(t *testing.T) {
	dir := filled(t, pods(3))
	before := fileIn(t, dir)
	l := load(t, dir)
	defer l.Close()
	if l.commit(t, nil) || l.commit(t, records{"1": text("1", 600), "absent": nil}) || !bytes.Equal(before, fileIn(t, dir)) {
		t.Error("it wrote")
	}
}

func TestEachRecordIsJudgedOnce(t *testing.T) {
	calls := 0
	f, err := Open(filled(t, pods(20)), here, func(string, []byte) error { calls++; return nil }, zap.NewNop())
	check.Must(t, err)
	defer f.Close()
	got, err := f.Load()
	check.Must(t, err)
	_, err = f.Commit(records{"1": nil}, nil)
	if err != nil || calls != 20 || len(got) != 20 {
		t.Errorf("%d calls, %d records, %v", calls, len(got), err)
	}
}

// The tree grows and shrinks to nothing, through this package and through bbolt alone by turns.
func TestNoSoundFilePassesForDamaged(t *testing.T) {
	r, dir := rand.New(rand.NewPCG(1, 1)), filled(t, nil)
	for round := range 60 {
		batch := func() records {
			changes := records{}
			for range r.IntN(120) {
				uid := fmt.Sprintf("%0200d", r.IntN(200))
				if changes[uid] = nil; round%20 < 8 {
					changes[uid] = text(uid, r.IntN(1<<r.IntN(15)))
				}
			}
			return changes
		}
		l := load(t, dir)
		l.commit(t, batch())
		l.commit(t, batch())
		check.Must(t, l.Close())
		expectOnDisk(t, dir, l.memory)
		if l.logs.Len() > 0 {
			t.Fatalf("round %d: %v", round, l.logs.All())
		}
		edit(t, dir, func(_, pods *bolt.Bucket) (err error) {
			for uid, text := range batch() {
				if text == nil {
					err = errors.Join(err, pods.Delete([]byte(uid)))
				} else {
					err = errors.Join(err, pods.Put([]byte(uid), sealed(text)))
				}
			}
			return err
		})
	}
}

func TestAFileOfAnyPageSizeOpensWhole(t *testing.T) {
	for _, size := range []int{4 << 10, 16 << 10, 64 << 10} {
		dir := t.TempDir()
		db, err := bolt.Open(filepath.Join(dir, Name), 0o600, &bolt.Options{PageSize: size})
		check.Must(t, err)
		check.Must(t, db.Update(func(tx *bolt.Tx) error {
			meta, _ := tx.CreateBucket([]byte("meta"))
			_, _ = tx.CreateBucket([]byte("pods"))
			return errors.Join(meta.Put([]byte("format"), []byte("1")), meta.Put([]byte("machine"), []byte(here)))
		}))
		check.Must(t, db.Close())
		l := load(t, dir)
		l.commit(t, pods(200))
		check.Must(t, l.Close())
		expectOnDisk(t, dir, pods(200))
		expectAside(t, dir)
	}
}

func TestASecondInstanceIsRefused(t *testing.T) {
	dir := t.TempDir()
	first := load(t, dir)
	first.commit(t, nil)
	_, err := Open(dir, here, valid, zap.NewNop())
	expectError(t, err, "another cri-ledger holds")
	_, err = Read(dir, valid)
	expectError(t, err, "in use by another process")
	check.Must(t, first.Close())
	check.Must(t, load(t, dir).Close())
}

func TestAPathThatCanBeNoDirectoryIsRefused(t *testing.T) {
	file := filepath.Join(dirWith(t, nil), Name)
	for _, dir := range []string{file, filepath.Join(file, "state")} {
		_, err := Open(dir, here, valid, zap.NewNop())
		expectError(t, err, "state directory")
	}
}

func TestANewerFormatIsRefusedAndLeftAsItIs(t *testing.T) {
	for version, proof := range map[string]string{"2": "other", "3": "format-proof", "10": "format-proof"} {
		dir := filled(t, pods(1))
		edit(t, dir, func(meta, _ *bolt.Bucket) error {
			return errors.Join(meta.Put([]byte("format"), []byte(version)), meta.Put([]byte(proof), nil))
		})
		before := fileIn(t, dir)
		_, err := Open(dir, "elsewhere", valid, zap.NewNop())
		expectError(t, err, "newer cri-ledger: its format is "+version)
		if _, err := Read(dir, valid); !errors.Is(err, errNewer) || !bytes.Equal(before, fileIn(t, dir)) {
			t.Errorf("format %s: the file changed, or Read gave %v", version, err)
		}
	}
}

func TestAMachineWithoutAnIDIsNotForeign(t *testing.T) {
	dir := filled(t, pods(2))
	f, err := Open(dir, "", valid, zap.NewNop())
	check.Must(t, err)
	got, err := f.Load()
	check.Must(t, errors.Join(err, f.Close()))
	edit(t, dir, func(meta, _ *bolt.Bucket) error { return meta.Put([]byte("machine"), nil) })
	l := load(t, dir)
	defer l.Close()
	if len(got) != 2 || len(l.memory) != 2 || l.commit(t, nil) {
		t.Errorf("%d and %d records, logs %v", len(got), len(l.memory), l.logs.All())
	}
}

func TestAPassingReadErrorSetsNothingAside(t *testing.T) {
	dir := filled(t, pods(50))
	before, reads := fileIn(t, dir), 0
	failing := func(fails func() bool) func() {
		return swap(t, &readAt, func(f *os.File, b []byte, offset int64) (int, error) {
			if reads++; fails() {
				return 0, syscall.EIO
			}
			return f.ReadAt(b, offset)
		})
	}
	for nth := 1; nth == 1 || nth <= reads; nth++ {
		reads = 0
		undo := failing(func() bool { return reads == nth })
		if got, err := Read(dir, valid); err != nil || !equal(got, pods(50)) {
			t.Fatalf("read %d failed once: %d records, %v", nth, len(got), err)
		}
		undo()
	}

	reads = 0
	undo := failing(func() bool { return reads > 8 })
	l := open(t, dir)
	defer l.Close()
	_, err := l.Load()
	expectError(t, err, "input/output error")
	undo()
	l.memory, err = l.Load()
	check.Must(t, err)

	undo = failing(func() bool { return true })
	_, err = l.try(nil)
	expectError(t, err, "input/output error")
	undo()
	if l.commit(t, nil) || !equal(l.memory, pods(50)) || !bytes.Equal(before, fileIn(t, dir)) || l.logs.Len() > 0 {
		t.Errorf("%d records, logs %v", len(l.memory), l.logs.All())
	}
	expectAside(t, dir)
}

func TestADirectoryThatCannotBeMadeYetIsADiskFault(t *testing.T) {
	for _, fault := range []error{syscall.EROFS, syscall.ENOSPC} {
		dir := filepath.Join(t.TempDir(), "state")
		undo := swap(t, &mkdirAll, func(string, os.FileMode) error { return fault })
		l := open(t, dir)
		_, err := l.Load()
		expectError(t, err, fault.Error())
		undo()

		other := load(t, dir)
		other.commit(t, pods(2))
		_, err = l.Load()
		expectError(t, err, "another cri-ledger holds")
		check.Must(t, other.Close())

		if got, err := l.Load(); err != nil || !equal(got, pods(2)) {
			t.Errorf("%d records, %v", len(got), err)
		}
		_, err = Open(dir, here, valid, zap.NewNop())
		expectError(t, err, "another cri-ledger holds")
		check.Must(t, l.Close())
	}
}

func TestAFailedCommitCanBeMadeAgain(t *testing.T) {
	for name, dir := range map[string]string{"of a new file": t.TempDir(), "to a file": filled(t, pods(3))} {
		t.Run(name, func(t *testing.T) {
			l := load(t, dir)
			defer l.Close()
			undo := swap(t, &openBolt, func(string, os.FileMode, *bolt.Options) (*bolt.DB, error) { return nil, syscall.EROFS })
			_, err := l.try(nil)
			expectError(t, err, "read-only file system")
			openBolt = func(path string, mode os.FileMode, _ *bolt.Options) (*bolt.DB, error) {
				return bolt.Open(path, mode, &bolt.Options{MaxSize: 16 * pageSize})
			}
			wrote, err := l.try(pods(1000))
			expectError(t, err, "maximum size")
			if undo(); l.db != nil {
				l.db.MaxSize = 0
			}
			if _, err := os.Stat(filepath.Join(dir, Name+".new")); wrote || err == nil {
				t.Error("it reported a write, or left half a file")
			}
			l.commit(t, pods(1000))
			expectOnDisk(t, dir, pods(1000))
			expectAside(t, dir)
		})
	}
}

func TestALedgerSpoiltInUseIsWrittenAgainFromMemory(t *testing.T) {
	other := fileIn(t, filled(t, pods(1)))
	for name, c := range map[string]struct {
		aside int
		spoil func(path string) error
	}{
		"deleted":                    {0, os.Remove},
		"deleted with its directory": {0, func(path string) error { return os.RemoveAll(filepath.Dir(path)) }},
		"truncated":                  {1, func(path string) error { return os.Truncate(path, 0) }},
		"overwritten":                {1, func(path string) error { return os.WriteFile(path, noise(1<<20), 0o600) }},
		"overwritten by a ledger":    {1, func(path string) error { return os.WriteFile(path, other, 0o600) }},
		"replaced":                   {1, func(path string) error { return os.Rename(filepath.Join(dirWith(t, other), Name), path) }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filled(t, pods(2))
			l := load(t, dir)
			defer l.Close()
			l.commit(t, records{"dropped": text("dropped", 1)})
			check.Must(t, c.spoil(filepath.Join(dir, Name)))
			l.commit(t, records{"2": text("2", 600), "dropped": nil})
			expectOnDisk(t, dir, pods(3))
			l.commit(t, pods(4))
			expectOnDisk(t, dir, pods(4))
			if got := SetAside(dir); len(got) != c.aside {
				t.Errorf("set aside: %v", got)
			}
			_, err := Open(dir, here, valid, zap.NewNop())
			expectError(t, err, "another cri-ledger holds")
		})
	}
}

func TestACommitReadsLittleOfALargeFile(t *testing.T) {
	dir := filled(t, pods(5000))
	l, length := load(t, dir), 0
	defer l.Close()
	swap(t, &readAt, func(f *os.File, b []byte, offset int64) (int, error) { length += len(b); return f.ReadAt(b, offset) })
	if !l.commit(t, records{"2500": nil}) || length > 16*pageSize {
		t.Errorf("it read %d bytes", length)
	}
}

// BenchmarkCommit shows that a commit's cost does not depend on the other pods.
func BenchmarkCommit(b *testing.B) {
	for _, n := range []int{110, 1100, 11000} {
		b.Run("pods="+strconv.Itoa(n), func(b *testing.B) {
			l := load(b, filled(b, pods(n)))
			defer l.Close()
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				_, err := l.Commit(records{"0": text("0", 601+i%2)}, nil)
				check.Must(b, err)
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	dir := filled(b, pods(11000))
	b.ReportAllocs()
	for b.Loop() {
		check.Must(b, load(b, dir).Close())
	}
}
