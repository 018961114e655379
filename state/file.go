package state

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// The ledger is one bbolt file:
//
//	meta/format     the format version, in decimal
//	meta/machine    the machine id of the node that wrote it
//	pods/<uid>      CRC-32C of the JSON (4 bytes, big-endian), then the Pod as JSON
//
// bbolt checks only its own meta pages, hence the checksum. A change that an
// older release would misread needs a new version, a migration in load, and a
// fixture in testdata.
const (
	// FileName is the ledger's name in the state directory.
	FileName = "ledger.db"
	format   = 1
)

var (
	metaBucket, podsBucket = []byte("meta"), []byte("pods")
	formatKey, machineKey  = []byte("format"), []byte("machine")
	castagnoli             = crc32.MakeTable(crc32.Castagnoli)

	errDamaged = errors.New("damaged")
	errNewer   = errors.New("written by a newer cri-ledger")
	errLocked  = errors.New("in use by another process")
)

// lockWait bounds the wait for bbolt's file lock, which is otherwise for ever.
const lockWait = time.Second

func encodePod(p *Pod) ([]byte, error) {
	text, err := json.Marshal(p)
	if err != nil {
		return nil, fmt.Errorf("encode pod %q: %w", p.UID, err)
	}
	return sealed(text), nil
}

// sealed puts the checksum before a record's text.
func sealed(text []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(text, castagnoli)), text...)
}

func decodePod(uid string, value []byte) (*Pod, error) {
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.Checksum(value[crc32.Size:], castagnoli) {
		return nil, fmt.Errorf("%w: the record of pod %.64q fails its checksum", errDamaged, uid)
	}
	p := &Pod{}
	if err := json.Unmarshal(value[crc32.Size:], p); err != nil {
		return nil, fmt.Errorf("%w: the record of pod %.64q: %w", errDamaged, uid, err)
	}
	if p.UID != uid {
		return nil, fmt.Errorf("%w: the record of pod %.64q is another's", errDamaged, uid)
	}
	p.markEvidence()
	return p, nil
}

// surviving runs f, and turns bbolt's panic on a bad page, or a fault past the
// end of a truncated file, into an error.
func surviving(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return f()
}

// load reads the whole file and changes nothing in it.
func load(path string) (pods []*Pod, machine string, err error) {
	err = surviving(func() error {
		db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: lockWait})
		if errors.Is(err, bolterrors.ErrTimeout) {
			return errLocked
		} else if err != nil {
			return err
		}
		defer func() { _ = db.Close() }() // nothing was written
		return db.View(func(tx *bolt.Tx) error {
			meta := tx.Bucket(metaBucket)
			if meta == nil {
				return fmt.Errorf("%w: it is no ledger", errDamaged)
			}
			switch v, _ := strconv.Atoi(string(meta.Get(formatKey))); {
			case v > format:
				return fmt.Errorf("%w: its format is %d, and this release reads up to %d", errNewer, v, format)
			case v < 1 || tx.Bucket(podsBucket) == nil:
				return fmt.Errorf("%w: it has no format version or no pods", errDamaged)
			}
			if info, err := os.Stat(path); err != nil || info.Size() < tx.Size() {
				return errors.Join(err, fmt.Errorf("%w: it is truncated", errDamaged))
			}
			machine = string(meta.Get(machineKey))
			return tx.Bucket(podsBucket).ForEach(func(uid, value []byte) error {
				p, err := decodePod(string(uid), value)
				pods = append(pods, p)
				return err
			})
		})
	})
	if err != nil {
		return nil, "", fmt.Errorf("ledger %s: %w", path, err)
	}
	return pods, machine, nil
}

// create makes an empty ledger aside and renames it, as a power cut during
// bbolt's first write leaves a file that will not open.
func create(path, machine string) error {
	aside := path + ".new"
	if err := os.Remove(aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	db, err := bolt.Open(aside, 0o600, &bolt.Options{Timeout: lockWait})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket(podsBucket)
		return errors.Join(err, meta.Put(formatKey, []byte(strconv.Itoa(format))), meta.Put(machineKey, []byte(machine)))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(aside, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// write stores the pods in one commit, and deletes those that are nil. It
// leaves the disk alone if the file says the same already.
func write(db *bolt.DB, pods map[string]*Pod) (committed bool, err error) {
	err = surviving(func() error {
		tx, err := db.Begin(true)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // fails only after a commit
		bucket := tx.Bucket(podsBucket)
		for uid, p := range pods {
			var value []byte
			if p != nil {
				if value, err = encodePod(p); err != nil {
					return err
				}
			}
			switch key := []byte(uid); {
			case bytes.Equal(bucket.Get(key), value):
				continue
			case p == nil:
				err = bucket.Delete(key)
			default:
				err = bucket.Put(key, value)
			}
			if err != nil {
				return err
			}
			committed = true
		}
		if !committed {
			return nil
		}
		return tx.Commit()
	})
	return committed && err == nil, err
}

// SetAsideFiles lists the ledgers in dir that were set aside.
func SetAsideFiles(dir string) []string {
	entries, _ := os.ReadDir(dir) // a directory that cannot be read shows in Health
	var paths []string
	for _, e := range entries {
		if ok, _ := filepath.Match(FileName+asideInfix+"*", e.Name()); ok {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}

const asideInfix = ".set-aside-"

func setAside(path string) (string, error) {
	aside := path + asideInfix + time.Now().UTC().Format("20060102T150405.000000000Z")
	return aside, os.Rename(path, aside)
}
