// Package ledgerfile keeps the ledger's records in one bbolt file:
//
//	meta/format     the format version, in decimal
//	meta/machine    the machine id of the node that wrote it
//	pods/<uid>      CRC-32C of the text (4 bytes, big-endian), then the text
//	patches/<uid>N  the pod's Nth patch, where N is one byte
//
// It is of format 2 while it has patches, which is never after Close, and otherwise of format 1.
// A change that an older release would misread needs a new version. One flipped
// bit turns "1" into "3", "5" or "9", so every version after "2" must prove
// itself by a further key, meta/format-proof, which format 1 never has.
package ledgerfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
)

// Name is the ledger's name in the state directory.
const Name = "ledger.db"

var (
	// ErrDamaged marks a file that could be read, and is not as it was written.
	ErrDamaged        = errors.New("damaged")
	errNewer, errHeld = errors.New("written by a newer cri-ledger"), errors.New("another cri-ledger holds")
	// Tests replace these, to play a faulty disk.
	mkdirAll, readAt, link, rename, openBolt = os.MkdirAll, (*os.File).ReadAt, os.Link, os.Rename, bolt.Open
)

// File is the ledger's file, for one goroutine at a time.
type File struct {
	path, machine string
	valid         func(string, []byte) error
	log           *zap.Logger
	dir           *os.File // holds the lock against a second instance
	db            *bolt.DB
	info          fs.FileInfo // of the file that was loaded or made
	txid          uint64      // its last commit, or 0 if it has to be made anew
	bad           error       // why it must be set aside first
	patched       bool
	shrinkAfter   time.Time
}

// Open fails only if another instance holds dir, the file's format is newer, or dir can never be
// a directory. A fault of the disk shows in Load and Commit. A record that fails valid is a bad one.
func Open(dir, machine string, valid func(uid string, text []byte) error, log *zap.Logger) (*File, error) {
	f := &File{path: filepath.Join(dir, Name), machine: machine, valid: valid, log: log}
	final := []error{errHeld, syscall.ENOTDIR, syscall.ENOENT, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL}
	if err := f.lock(); slices.ContainsFunc(final, func(e error) bool { return errors.Is(err, e) }) {
		return nil, err
	} else if _, err := f.check(nil); errors.Is(err, errNewer) {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// lock makes and locks the state directory, again if it has been deleted since.
func (f *File) lock() error {
	path := filepath.Dir(f.path)
	if _, err := os.Stat(path); f.dir != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_ = f.dir.Close() // only opened to be locked, and perhaps nil
	made := mkdirAll(path, 0o700)
	dir, err := os.OpenFile(path, syscall.O_DIRECTORY, 0)
	if f.dir, err = dir, cmp.Or(made, err, syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)); err == nil {
		return nil
	} else if _, f.dir = dir.Close(), nil; errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("%w the state directory %s", errHeld, path)
	}
	return fmt.Errorf("make or lock the state directory %s: %w", path, err)
}

// check reads the pages that a commit of changes would touch. A loop among them would overflow bbolt's stack.
func (f *File) check(changes map[string][]byte) (*walk, error) {
	return read(f.path, f.machine, slices.AppendSeq([]string{}, maps.Keys(changes)), func(string, []byte) error { return nil })
}

// Load returns the text of every good record, by UID. The next Commit sets a
// damaged or foreign file aside. After an error, call Load again before Commit.
func (f *File) Load() (map[string][]byte, error) {
	if err := f.lock(); err != nil {
		return nil, err
	}
	w, err := read(f.path, f.machine, nil, f.valid)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case w.foreign:
		f.bad, w.records = errors.New("it was written on another machine"), map[string][]byte{}
	case w.damage != nil:
		f.bad = w.damage
		f.log.Error("the ledger is damaged: going on with its good records", zap.Error(w.damage))
	case w.metas == 1:
		f.log.Warn("a meta page of the ledger is unreadable, as after a power cut: the last commit may be lost", zap.String("path", f.path))
	}
	f.info, f.txid, f.patched = w.info, w.txid, len(w.patches) > 0
	return w.records, nil
}

// Read is Load for looking at: it does not lock dir, and changes nothing. Of a
// damaged file it returns the good records, and an error that wraps ErrDamaged.
func Read(dir string, valid func(uid string, text []byte) error) (map[string][]byte, error) {
	w, err := read(filepath.Join(dir, Name), "", nil, valid)
	if err != nil {
		return nil, err
	}
	return w.records, w.damage
}

// Commit stores the texts in one commit, and deletes those that are nil, unless the file says
// the same already. A file that has to be made anew gets the records from all, overlaid by changes.
func (f *File) Commit(changes map[string][]byte, all func() map[string][]byte) (wrote bool, err error) {
	if err := f.lock(); err != nil {
		return false, err
	}
	records := maps.Collect(maps.All(changes))
	switch w, err := f.check(changes); {
	case errors.Is(err, fs.ErrNotExist):
		f.bad = nil
	case err != nil && !errors.Is(err, errNewer):
		return false, err
	case !os.SameFile(f.info, w.info) || f.txid != 0 && (f.txid != w.txid || w.foreign || w.damage != nil || err != nil):
		f.info, f.bad = w.info, cmp.Or(f.bad, w.damage, errors.New("it was replaced while in use"))
	case f.txid != 0 && f.bad == nil:
		maps.DeleteFunc(records, func(uid string, text []byte) bool { return slices.Equal(text, w.records[uid]) })
		changed := len(records) > 0
		if err = f.write(f.path, records, w.toPatches(records)); err == nil && changed {
			f.shrink(all)
		}
		if !errors.Is(err, ErrDamaged) {
			return err == nil && changed, err
		}
		f.bad = err
	}
	maps.Copy(records, all())
	maps.Copy(records, changes)
	if err = f.replace(records); err != nil {
		f.txid, _, _ = 0, f.closeDB(), os.Remove(f.path+".new") // half a file would keep a full disk full
	}
	return err == nil, err
}

// shrink writes a large file anew once three quarters of it are free, as bbolt never gives pages back.
func (f *File) shrink(all func() map[string][]byte) {
	const large = 4 << 20
	info, err := os.Stat(f.path)
	if err != nil || info.Size() <= large || time.Now().Before(f.shrinkAfter) {
		return
	}
	var used int64
	_ = f.db.View(func(tx *bolt.Tx) error { used = tx.Size() - int64(f.db.Stats().FreeAlloc); return nil })
	if used >= info.Size()/4 {
		return
	}
	txid, patched := f.txid, f.patched
	if err := f.replace(all()); err != nil {
		f.log.Warn("the ledger's file stays larger than it need be", zap.Error(err))
		if _, f.shrinkAfter = f.closeDB(), time.Now().Add(time.Hour); os.SameFile(f.info, info) {
			f.txid, f.patched, _ = txid, patched, os.Remove(f.path+".new")
		}
	}
}

// write makes one commit. bbolt's panic on a bad page, or a fault in its mapping, is damage.
func (f *File) write(path string, records, patches map[string][]byte) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil { // bbolt may hold its own locks for good, so it is not closed
			f.db, err = nil, fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	if f.db == nil {
		f.db, err = openBolt(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
	}
	if err != nil || path == f.path && len(records)+len(patches) == 0 {
		return err
	}
	return f.db.Update(func(tx *bolt.Tx) error {
		txid := uint64(tx.ID())
		pods, err := tx.CreateBucketIfNotExists([]byte("pods"))
		if meta, _ := tx.CreateBucket([]byte("meta")); meta != nil { // only in a new file
			err = errors.Join(err, meta.Put([]byte("format"), []byte("1")), meta.Put([]byte("machine"), []byte(f.machine)))
		}
		if err = cmp.Or(err, store(pods, records, sealed)); err == nil && len(patches) > 0 {
			err = storePatches(tx, patches)
		}
		patched := tx.Bucket([]byte("patches")) != nil
		tx.OnCommit(func() { f.txid, f.patched = txid, patched })
		return err
	})
}

func store(bucket *bolt.Bucket, values map[string][]byte, encode func([]byte) []byte) (err error) {
	for _, key := range slices.Sorted(maps.Keys(values)) { // unsorted, a large commit takes quadratic time
		if values[key] == nil {
			err = cmp.Or(err, bucket.Delete([]byte(key)))
		} else {
			err = cmp.Or(err, bucket.Put([]byte(key), encode(values[key])))
		}
	}
	return err
}

func storePatches(tx *bolt.Tx, patches map[string][]byte) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte("patches"))
	if err != nil {
		return err
	}
	format := "2"
	if err = store(bucket, patches, bytes.Clone); err != nil {
		return err
	}
	if first, _ := bucket.Cursor().First(); first == nil {
		format, err = "1", tx.DeleteBucket([]byte("patches"))
	}
	return cmp.Or(err, tx.Bucket([]byte("meta")).Put([]byte("format"), []byte(format)))
}

// replace makes a file aside and renames it. A bad one is set aside by a second
// name, so that after a crash at any line one of the two is the ledger.
func (f *File) replace(records map[string][]byte) (err error) {
	fresh, aside := f.path+".new", f.path+".set-aside-"+time.Now().UTC().Format("20060102T150405.000000000Z")
	if _, err = f.closeDB(), os.Remove(fresh); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err = f.write(fresh, records, nil); err != nil {
		return err
	} else if err = f.write(fresh, nil, nil); err != nil { // puts the records under both meta pages, so that either may be lost
		return err
	}
	if f.bad != nil {
		if err = link(f.path, aside); errors.Is(err, syscall.EPERM) { // a file system without hard links
			err = rename(f.path, aside)
		}
		if err != nil {
			return fmt.Errorf("set aside a bad ledger: %w", err)
		}
		f.log.Error("ledger set aside: pods that the runtime has lost may run again", zap.String("to", aside), zap.NamedError("why", f.bad))
	}
	if f.bad, err = nil, rename(fresh, f.path); err == nil {
		f.info, err = os.Stat(f.path)
	}
	return cmp.Or(err, f.dir.Sync())
}

func (f *File) closeDB() (err error) {
	if f.db != nil {
		err, f.db = f.db.Close(), nil
	}
	return err
}

// Close lets go of the file and the state directory.
func (f *File) Close() error {
	defer f.dir.Close() // only opened to be locked, and perhaps nil
	var err error
	if f.patched && f.bad == nil {
		err = f.fold()
	}
	return errors.Join(err, f.closeDB())
}

// SetAside lists the ledgers in dir that were set aside.
func SetAside(dir string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), Name+".set-aside-*") // a directory that cannot be read shows in Commit
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	return paths
}
