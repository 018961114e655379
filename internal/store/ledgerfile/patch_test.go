package ledgerfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// wide is the text of a pod with so many containers, of which one has exited.
func wide(uid string, containers, exited int) []byte {
	text := fmt.Appendf(nil, `{"uid":%q,"records":[`, uid)
	for i := range containers {
		text = fmt.Appendf(text, `{"id":"%01000d","exited":%t},`, i, i == exited)
	}
	return append(text, `{}]}`...)
}

// afterACrash reads a copy of the file as it is now.
func afterACrash(t *testing.T, dir string, want records) (copied string) {
	t.Helper()
	copied = dirWith(t, fileIn(t, dir))
	if got, err := Read(copied, valid); err != nil || !equal(got, want) {
		t.Fatalf("%d records, want %d: %v", len(got), len(want), err)
	}
	return copied
}

func TestALargePodIsPatchedAndEveryCommitOutlivesACrash(t *testing.T) {
	dir := t.TempDir()
	l := load(t, dir)
	l.commit(t, pods(20))
	for i := range 2*maxPatches + 5 {
		// One UID is the other and a patch's number.
		l.commit(t, records{"a": wide("a", 70+i, i/2), "a\x00": wide("a\x00", 70, i%3), "1": text("1", i)})
		afterACrash(t, dir, l.memory)
	}
	if l.commit(t, records{"a": l.memory["a"]}) {
		t.Error("the same text was written again")
	}
	if size := len(diff(wide("a", 1000, 3), wide("a", 1001, 500))); size > 4000 {
		t.Errorf("the patch for three containers has %d bytes", size)
	}

	crashed := afterACrash(t, dir, l.memory)
	if _, err := asFormat1(crashed); err == nil {
		t.Error("a release that knows no patches would read the file")
	}
	check.Must(t, load(t, crashed).Close())
	expectOnDisk(t, crashed, l.memory)

	l.commit(t, records{"a": nil, "a\x00": text("a\x00", 10)})
	expectOnDisk(t, dir, l.memory)
	check.Must(t, l.Close())
	expectAside(t, dir)
}

func TestABadPatchLosesOnlyItsPodAndNotInSilence(t *testing.T) {
	dir := filled(t, records{"a": wide("a", 70, 0), "b": text("b", 10)})
	l := load(t, dir)
	defer l.Close()
	for i := range 3 {
		l.commit(t, records{"a": wide("a", 71+i, 0)})
	}
	for name, spoil := range map[string]func(*bolt.Bucket, []byte) error{
		"missing": (*bolt.Bucket).Delete,
		"flipped": func(b *bolt.Bucket, key []byte) error {
			return b.Put(key, bytes.Replace(b.Get(key), []byte("false"), []byte("falsd"), 1))
		},
	} {
		copied := afterACrash(t, dir, l.memory)
		edit(t, copied, func(meta, _ *bolt.Bucket) error {
			return spoil(meta.Tx().Bucket([]byte("patches")), []byte(patchKey("a", 1)))
		})
		if got, err := Read(copied, valid); !errors.Is(err, ErrDamaged) || !equal(got, records{"b": text("b", 10)}) {
			t.Errorf("%s: %d records, %v", name, len(got), err)
		}
	}
}

func TestFormat2OpensWhole(t *testing.T) {
	data, err := os.ReadFile("../testdata/format-2.db")
	check.Must(t, err)
	afterACrash(t, dirWith(t, data), records{"a": wide("a", 72, 2), "b": text("b", 10)})
}

func TestTheFileShrinksWithItsPodsAndGoesOnIfItCannot(t *testing.T) {
	for _, fails := range []bool{false, true} {
		dir := filled(t, pods(6000))
		l := load(t, dir)
		if fails {
			check.Must(t, os.MkdirAll(filepath.Join(dir, Name+".new", "in the way"), 0o700))
		}
		gone := records{}
		for uid := range l.memory {
			if len(uid) > 1 {
				gone[uid] = nil
				delete(l.memory, uid)
			}
		}
		l.commit(t, gone)
		l.commit(t, records{"new": text("new", 10)})
		if size := len(fileIn(t, dir)); size > 1<<20 != fails {
			t.Errorf("with a fault (%t) it has %d bytes", fails, size)
		}
		expectOnDisk(t, dir, l.memory)
		check.Must(t, l.Close())
		expectAside(t, dir)
	}
}
