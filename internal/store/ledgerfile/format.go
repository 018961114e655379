// Package ledgerfile keeps the ledger's records in one bbolt file, of format 1:
//
//	meta/format     the format version, in decimal
//	meta/machine    the machine id of the node that wrote it
//	pods/<uid>      CRC-32C of the text (4 bytes, big-endian), then the text
//
// A change that an older release would misread needs a new version. One flipped
// bit turns "1" into "3", "5" or "9", so every version after "2" must prove
// itself by a further key, meta/format-proof, which format 1 never has.
package ledgerfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
	"os"
	"syscall"

	bolt "go.etcd.io/bbolt"
)

var (
	// ErrDamaged marks a file that could be read, and is not as it was written.
	ErrDamaged = errors.New("damaged")
	errNewer   = errors.New("written by a newer cri-ledger")
	errHeld    = errors.New("another cri-ledger holds")
)

func sealed(text []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(text, crc32.MakeTable(crc32.Castagnoli))), text...)
}

func format(tx *bolt.Tx, machine string) error {
	meta, err := tx.CreateBucketIfNotExists([]byte("meta"))
	if err == nil {
		_, err = tx.CreateBucketIfNotExists([]byte("pods"))
		err = errors.Join(err, meta.Put([]byte("format"), []byte("1")), meta.Put([]byte("machine"), []byte(machine)))
	}
	return err
}

// read walks the file at path, and tries a few times. After an error nothing is known of its records.
func read(path, machine string, only []string, valid func(string, []byte) error) (w *walk, err error) {
	for try := 0; try == 0 || try < 3 && err != nil; try++ {
		w = &walk{only: only, claimed: map[uint64]bool{}, records: map[string][]byte{}}
		if w.file, err = os.Open(path); err != nil {
			continue
		}
		// A writer holds this lock, and would change pages under the walk.
		if only == nil && errors.Is(syscall.Flock(int(w.file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
			err = fmt.Errorf("ledger %s: in use by another process", path)
		} else if w.info, err = w.file.Stat(); err == nil {
			err = w.ledger(machine, valid)
		}
		_ = w.file.Close() // nothing was written
	}
	return w, err
}

func (w *walk) ledger(machine string, valid func(string, []byte) error) error {
	buckets, meta := map[string][]byte{}, map[string]string{}
	root, freeList := w.begin()
	w.tree(root, w.page(root), nil, bucketFlag, func(name string, value []byte) { buckets[name] = value })
	w.bucket(buckets["meta"], func(key string, value []byte) { meta[key] = string(value) })
	if _, proof := meta["format-proof"]; meta["format"] == "2" || proof && meta["format"] != "1" {
		return fmt.Errorf("ledger %s: %w: its format is %.8s, and this release reads up to 1", w.file.Name(), errNewer, meta["format"])
	}
	// Machine ids are random, so one that is a single bit away from ours is ours.
	writer, named := meta["machine"]
	apart := 8 * max(len(writer)-len(machine), len(machine)-len(writer))
	for i := range min(len(writer), len(machine)) {
		apart += bits.OnesCount8(writer[i] ^ machine[i])
	}
	w.foreign = apart > 1 && writer != "" && machine != "" && len(w.flaws) == 0
	w.expect(meta["format"] == "1" && named && apart != 1, "its format version or machine id is garbled")
	w.bucket(buckets["pods"], func(uid string, value []byte) {
		if text := value[min(crc32.Size, len(value)):]; w.expect(bytes.Equal(sealed(text), value), "the record of pod %.64q fails its checksum", uid) {
			if err := valid(uid, text); w.expect(err == nil, "the record of pod %.64q: %v", uid, err) {
				w.records[uid] = bytes.Clone(text)
			}
		}
	})
	if w.audit(freeList); len(w.flaws) > 0 {
		w.damage = fmt.Errorf("ledger %s: %w: %d records kept, %d flaws: %q", w.file.Name(), ErrDamaged, len(w.records), len(w.flaws), w.flaws[:min(len(w.flaws), 10)])
	}
	return w.err
}
