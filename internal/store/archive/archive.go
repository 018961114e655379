// Package archive keeps the pods that are only history, out of memory and out of the
// ledger file. Each is a file in the state directory's folder "archive":
//
//	name       the first 16 bytes of the UID's SHA-256, in hex
//	modified   when the pod was found gone
//	content    the CRC-32 of the rest in hex, a space, the machine id, a newline, and the pod's text
package archive

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// Key returns the name of a pod's file. A UID is a client's text, and so no name itself.
func Key(uid string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(uid))) }

// Archive is the folder, and an index of it. No lock is held while the disk is used.
type Archive struct {
	dir, machine string

	mu     sync.Mutex
	goneAt map[string]time.Time // nil until Load
	// byAge has the oldest first. An item whose time is not that in goneAt has been overwritten.
	byAge []item
}

type item struct {
	key    string
	goneAt time.Time
}

// In returns the archive of a state directory, and reads nothing. With no machine id, any machine's files count.
func In(stateDir, machine string) *Archive {
	return &Archive{dir: filepath.Join(stateDir, "archive"), machine: machine}
}

// Load makes the index, unless there is one. Put, Keys and Oldest need it.
func (a *Archive) Load() error {
	if _, loaded := a.Len(); loaded {
		return nil
	}
	entries, err := os.ReadDir(a.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	goneAt, byAge, now := map[string]time.Time{}, make([]item, 0, len(entries)), time.Now()
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != unfinished {
			// From here on, no jump of the clock stretches the retention.
			goneAt[entry.Name()] = now.Add(-max(0, now.Sub(info.ModTime())))
			byAge = append(byAge, item{entry.Name(), goneAt[entry.Name()]})
		}
	}
	slices.SortFunc(byAge, func(a, b item) int { return a.goneAt.Compare(b.goneAt) })
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.goneAt == nil {
		a.goneAt, a.byAge = goneAt, byAge
	}
	return nil
}

// Len returns the number of pods, if the index is loaded.
func (a *Archive) Len() (n int, loaded bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.goneAt), a.goneAt != nil
}

// MayHave is true of every key until the index is loaded.
func (a *Archive) MayHave(key string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, has := a.goneAt[key]
	return has || a.goneAt == nil
}

// Keys returns them all, in no order.
func (a *Archive) Keys() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.goneAt))
}

func sealed(content []byte) []byte {
	return fmt.Appendf(nil, "%08x %s", crc32.ChecksumIEEE(content), content)
}

// Read returns a pod's text. Another machine's does not exist.
func (a *Archive) Read(key string) ([]byte, error) {
	path := filepath.Join(a.dir, key)
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	_, content, _ := bytes.Cut(file, []byte(" "))
	if !bytes.Equal(file, sealed(content)) {
		return nil, fmt.Errorf("%s fails its checksum", path)
	}
	machine, text, _ := bytes.Cut(content, []byte("\n"))
	if a.machine != "" && len(machine) > 0 && string(machine) != a.machine {
		return nil, fs.ErrNotExist
	}
	return text, nil
}

const unfinished = "new"

// Put returns once the pod's text is on disk. It is for one goroutine at a time.
func (a *Archive) Put(key string, text []byte, goneAt time.Time) error {
	fresh := filepath.Join(a.dir, unfinished)
	if err := cmp.Or(os.MkdirAll(a.dir, 0o700), os.WriteFile(fresh, sealed(fmt.Appendf(nil, "%s\n%s", a.machine, text)), 0o600),
		os.Chtimes(fresh, goneAt, goneAt), fsync(fresh)); err != nil {
		_ = os.Remove(fresh) // the ledger needs the room more
		return err
	}
	if err := cmp.Or(os.Rename(fresh, filepath.Join(a.dir, key)), fsync(a.dir)); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	at, _ := slices.BinarySearchFunc(a.byAge, goneAt, func(it item, t time.Time) int { return it.goneAt.Compare(t) })
	a.goneAt[key], a.byAge = goneAt, slices.Insert(a.byAge, at, item{key, goneAt})
	return nil
}

func fsync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Oldest returns the pod that has been gone for longest, or "".
func (a *Archive) Oldest() (key string, goneAt time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for ; len(a.byAge) > 0; a.byAge = a.byAge[1:] {
		if it := a.byAge[0]; a.goneAt[it.key].Equal(it.goneAt) {
			return it.key, it.goneAt
		}
	}
	return "", time.Time{}
}

// Remove deletes a pod. If its file stays, it counts again from the next start.
func (a *Archive) Remove(key string) error {
	a.mu.Lock()
	delete(a.goneAt, key)
	a.mu.Unlock()
	return os.RemoveAll(filepath.Join(a.dir, key))
}
