package ledgerfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
)

// Name is the ledger's name in the state directory.
const Name = "ledger.db"

// Tests replace these, to play a faulty disk.
var mkdirAll, readAt, link, rename, openBolt = os.MkdirAll, (*os.File).ReadAt, os.Link, os.Rename, bolt.Open

// File is the ledger's file, for one goroutine at a time.
type File struct {
	path, machine string
	valid         func(string, []byte) error
	log           *zap.Logger
	dir           *os.File // holds the lock against a second instance
	db            *bolt.DB
	info          os.FileInfo       // of the file that was loaded or made
	txid          uint64            // its last commit, or 0 if it has to be made anew
	bad           error             // why it must be set aside first
	loaded        map[string][]byte // from Open, until Load takes it
}

// Open fails only if another instance holds dir, the file's format is newer, or dir can never be
// a directory. A fault of the disk shows in Load and Commit. A record that fails valid is a bad one.
func Open(dir, machine string, valid func(uid string, text []byte) error, log *zap.Logger) (f *File, err error) {
	f = &File{path: filepath.Join(dir, Name), machine: machine, valid: valid, log: log}
	f.loaded, err = f.Load()
	final := []error{errHeld, syscall.ENOTDIR, syscall.ENOENT, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL}
	if errors.Is(err, errNewer) || f.dir == nil && slices.ContainsFunc(final, func(e error) bool { return errors.Is(err, e) }) {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// lock makes and locks the state directory, again if it has been deleted since.
func (f *File) lock() error {
	path := filepath.Dir(f.path)
	if _, err := os.Stat(path); f.dir != nil && !errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err := mkdirAll(path, 0o700); err != nil {
		return fmt.Errorf("make the state directory %s: %w", path, err)
	}
	dir, err := os.Open(path)
	if err == nil {
		err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	}
	if _, f.dir = f.dir.Close(), dir; err == nil {
		return nil
	} else if _, f.dir = dir.Close(), nil; errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("%w the state directory %s", errHeld, path)
	}
	return fmt.Errorf("lock the state directory %s: %w", path, err)
}

// Load returns the text of every good record, by UID. The next Commit sets a
// damaged or foreign file aside. After an error, call Load again before Commit.
func (f *File) Load() (records map[string][]byte, err error) {
	if records, f.loaded = f.loaded, nil; records != nil {
		return records, nil
	} else if err := f.lock(); err != nil {
		return nil, err
	}
	w, err := read(f.path, f.machine, nil, f.valid)
	switch {
	case err != nil && !errors.Is(err, os.ErrNotExist):
		return nil, err
	case w.foreign:
		f.bad, w.records = errors.New("it was written on another machine"), map[string][]byte{}
	case w.damage != nil:
		f.bad = w.damage
		f.log.Error("the ledger is damaged: going on with its good records", zap.Error(w.damage))
	case w.metas == 1:
		f.log.Warn("the ledger's last commit may be lost, as after a power cut", zap.String("path", f.path))
	}
	f.info, f.txid = w.info, w.txid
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
	// The pages that bbolt will touch are checked first: a loop among them would overflow the stack.
	w, err := read(f.path, f.machine, slices.AppendSeq([]string{}, maps.Keys(changes)), func(string, []byte) error { return nil })
	switch {
	case errors.Is(err, os.ErrNotExist):
		f.bad = nil
	case err != nil && !errors.Is(err, errNewer):
		return false, err
	case !os.SameFile(f.info, w.info) || f.txid != 0 && f.txid != w.txid:
		f.info, f.bad = w.info, cmp.Or(w.damage, errors.New("it was replaced while in use"))
	case f.txid == 0 || f.bad != nil:
	case w.damage != nil || err != nil:
		f.bad = cmp.Or(w.damage, err)
	default:
		if wrote, err = f.write(f.path, changes); !errors.Is(err, ErrDamaged) {
			return wrote, err
		}
		f.bad = err
	}
	records := map[string][]byte{}
	maps.Copy(records, all())
	maps.Copy(records, changes)
	if err = f.replace(records); err != nil {
		f.txid = 0
		_, _ = f.closeDB(), os.Remove(f.path+".new") // half a file would keep a full disk full
	}
	return err == nil, err
}

// write makes one commit. bbolt's panic on a bad page, or a fault in its mapping, is damage.
func (f *File) write(path string, records map[string][]byte) (wrote bool, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil { // bbolt may hold its own locks for good, so it is not closed
			f.db, wrote, err = nil, false, fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	if f.db == nil {
		if f.db, err = openBolt(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType}); err != nil {
			return false, err
		}
	}
	tx, err := f.db.Begin(true)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }() // fails only after a commit
	if wrote = path != f.path; wrote {
		err = format(tx, f.machine)
	}
	pods, txid := tx.Bucket([]byte("pods")), uint64(tx.ID())
	for _, uid := range slices.Sorted(maps.Keys(records)) { // unsorted, a large commit takes quadratic time
		if key, text := []byte(uid), records[uid]; err == nil && text == nil && pods.Get(key) != nil {
			wrote, err = true, pods.Delete(key)
		} else if err == nil && text != nil && !bytes.Equal(pods.Get(key), sealed(text)) {
			wrote, err = true, pods.Put(key, sealed(text))
		}
	}
	if wrote && err == nil {
		if err = tx.Commit(); err == nil {
			f.txid = txid
		}
	}
	return wrote && err == nil, err
}

// replace makes a file aside and renames it. A bad one is set aside by a second
// name, so that after a crash at any line one of the two is the ledger.
func (f *File) replace(records map[string][]byte) (err error) {
	fresh, aside := f.path+".new", f.path+asideInfix+time.Now().UTC().Format("20060102T150405.000000000Z")
	if _, err = f.closeDB(), os.Remove(fresh); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for range 2 { // the records go under both meta pages, so that either may be lost
		if _, err := f.write(fresh, records); err != nil {
			return err
		}
	}
	if f.bad != nil {
		if err = link(f.path, aside); errors.Is(err, syscall.EPERM) { // a file system without hard links
			err = rename(f.path, aside)
		}
		if err != nil {
			return fmt.Errorf("set aside a bad ledger: %w", err)
		}
		f.log.Error("ledger set aside: pods that the runtime has lost may run again", zap.String("to", aside), zap.NamedError("why", f.bad))
		f.bad = nil
	}
	if err := rename(fresh, f.path); err != nil {
		return err
	}
	f.info, err = os.Stat(f.path)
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
	return f.closeDB()
}

const asideInfix = ".set-aside-"

// SetAside lists the ledgers in dir that were set aside.
func SetAside(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // a directory that cannot be read shows in Commit
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), Name+asideInfix) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}
