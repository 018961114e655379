package ledgerfile

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

type records = map[string][]byte

const here = "0123456789abcdef0123456789abcdef"

var pageSize = os.Getpagesize()

// swap replaces a seam until the test ends, or undo is called.
func swap[T any](t *testing.T, seam *T, with T) (undo func()) {
	was := *seam
	*seam, undo = with, func() { *seam = was }
	t.Cleanup(undo)
	return undo
}

func text(uid string, size int) []byte {
	return fmt.Appendf(nil, `{"uid":%q,"status":%q}`, uid, strings.Repeat("x", size))
}

// valid, like the pod decoder, wants a record to name its own key.
func valid(uid string, text []byte) error {
	if !bytes.HasPrefix(text, fmt.Appendf(nil, `{"uid":%q`, uid)) {
		return errors.New("it is another's")
	}
	return nil
}

func pods(n int) records {
	all := records{}
	for i := range n {
		all[strconv.Itoa(i)] = text(strconv.Itoa(i), 600)
	}
	return all
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// ledger plays the caller, which has every record in memory.
type ledger struct {
	*File
	memory records
	logs   *observer.ObservedLogs
}

func open(t testing.TB, dir string) *ledger {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	f, err := Open(dir, here, valid, zap.New(core))
	check.Must(t, err)
	return &ledger{File: f, logs: logs}
}

func load(t testing.TB, dir string) *ledger {
	t.Helper()
	l := open(t, dir)
	var err error
	l.memory, err = l.Load()
	check.Must(t, err)
	return l
}

// try commits, and only then tells memory, so that a new file needs the changes laid over it.
func (l *ledger) try(changes records) (bool, error) {
	wrote, err := l.Commit(changes, func() records { return l.memory })
	maps.Copy(l.memory, changes)
	maps.DeleteFunc(l.memory, func(_ string, text []byte) bool { return text == nil })
	return wrote, err
}

func (l *ledger) commit(t testing.TB, changes records) bool {
	t.Helper()
	wrote, err := l.try(changes)
	check.Must(t, err)
	return wrote
}

// filled returns a directory with a closed ledger.
func filled(t testing.TB, all records) string {
	t.Helper()
	dir := t.TempDir()
	l := load(t, dir)
	l.commit(t, all)
	check.Must(t, l.Close())
	return dir
}

func fileIn(t testing.TB, dir string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, Name))
	check.Must(t, err)
	return data
}

func dirWith(t testing.TB, data []byte) string {
	t.Helper()
	dir := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(dir, Name), data, 0o600))
	return dir
}

// edit changes a file through bbolt alone, as another release would.
func edit(t testing.TB, dir string, change func(meta, pods *bolt.Bucket) error) {
	t.Helper()
	db, err := bolt.Open(filepath.Join(dir, Name), 0o600, &bolt.Options{NoSync: true})
	check.Must(t, err)
	check.Must(t, db.Update(func(tx *bolt.Tx) error { return change(tx.Bucket([]byte("meta")), tx.Bucket([]byte("pods"))) }))
	check.Must(t, db.Close())
}

// asFormat1 reads a closed file through bbolt alone, as every release of format 1 can.
func asFormat1(dir string) (all records, err error) {
	db, err := bolt.Open(filepath.Join(dir, Name), 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	all = records{}
	return all, db.View(func(tx *bolt.Tx) (err error) {
		if meta := tx.Bucket([]byte("meta")); string(meta.Get([]byte("format"))) != "1" || string(meta.Get([]byte("machine"))) != here {
			return errors.New("wrong format or machine")
		}
		return tx.Bucket([]byte("pods")).ForEach(func(uid, value []byte) error {
			if fmt.Sprintf("%x", value[:4]) != fmt.Sprintf("%08x", crc32.Checksum(value[4:], crc32.MakeTable(crc32.Castagnoli))) {
				return errors.New("wrong checksum")
			}
			all[string(uid)] = bytes.Clone(value[4:])
			return nil
		})
	})
}

func equal(a, b records) bool { return maps.EqualFunc(a, b, bytes.Equal) }

// expectOnDisk checks a copy of the file as it is now.
func expectOnDisk(t testing.TB, dir string, want records) {
	t.Helper()
	copied := dirWith(t, fileIn(t, dir))
	if got, err := Read(copied, valid); err != nil || !equal(got, want) {
		t.Fatalf("Read: %d records, want %d: %v", len(got), len(want), err)
	}
	if got, err := asFormat1(copied); err != nil || !equal(got, want) {
		t.Fatalf("bbolt: %d records, want %d: %v", len(got), len(want), err)
	}
}

func expectAside(t testing.TB, dir string, want ...[]byte) {
	t.Helper()
	paths := SetAside(dir)
	if len(paths) != len(want) {
		t.Fatalf("set aside: %v, want %d", paths, len(want))
	}
	for i, path := range paths {
		if kept, _ := os.ReadFile(path); !bytes.Equal(kept, want[i]) {
			t.Fatal("the file that was set aside has changed")
		}
	}
}

func expectError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v, want one line with %q", err, part)
	}
}
