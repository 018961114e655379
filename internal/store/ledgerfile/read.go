package ledgerfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io"
	"math/bits"
	"os"
	"slices"
	"syscall"
)

// A bbolt page has a header (id 8 bytes, kind 2, count 2, further pages 4), a
// table of elements, and then their keys and values without gaps.
const headerSize, elementSize, branchPage, leafPage, freePage, bucketFlag = 16, 16, 0x01, 0x02, 0x10, 0x01

func u16(b []byte) uint64 { return uint64(binary.NativeEndian.Uint16(b)) }
func u32(b []byte) uint64 { return uint64(binary.NativeEndian.Uint32(b)) }
func u64(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }

func sealed(text []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(text, crc32.MakeTable(crc32.Castagnoli))), text...)
}

// A walk reads the file without bbolt, which loops, panics or skips records on
// a bad page, and through whose mapping a read error looks like damage.
type walk struct {
	file                   *os.File
	info                   os.FileInfo
	only                   []string        // unless nil, the keys whose surroundings alone are read
	size, end, txid, metas uint64          // a page's length, all pages, the last commit, readable meta pages
	claimed                map[uint64]bool // pages in use
	others                 []uint64        // pages that are free or continue one: claimed last, lest a wrong one hide records
	records                map[string][]byte
	patches                map[string][][]byte
	foreign                bool
	flaws                  []string
	damage, err            error // the flaws summed up; a failure to read
}

// read walks the file at path, and tries a few times. After an error nothing is known of its records.
func read(path, machine string, only []string, valid func(string, []byte) error) (w *walk, err error) {
	for try := 0; try == 0 || try < 3 && err != nil; try++ {
		w = &walk{only: only, claimed: map[uint64]bool{}, records: map[string][]byte{}, patches: map[string][][]byte{}}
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
	buckets, meta, root := map[string][]byte{}, map[string]string{}, w.begin()
	w.tree(root, w.page(root), nil, bucketFlag, func(name string, value []byte) { buckets[name] = value })
	w.bucket(buckets["meta"], func(key string, value []byte) { meta[key] = string(value) })
	format := "1"
	if len(buckets) > 2 {
		format = "2"
	}
	if _, proof := meta["format-proof"]; meta["format"] != format && (meta["format"] == "2" && len(w.flaws) == 0 || proof) {
		return fmt.Errorf("ledger %s: %w: its format is %.8s, of a kind that this release does not know", w.file.Name(), errNewer, meta["format"])
	}
	// Machine ids are random, so one that is a single bit away from ours is ours.
	writer, named := meta["machine"]
	apart := 8 * max(len(writer)-len(machine), len(machine)-len(writer))
	for i := range min(len(writer), len(machine)) {
		apart += bits.OnesCount8(writer[i] ^ machine[i])
	}
	w.foreign = apart > 1 && writer != "" && machine != "" && len(w.flaws) == 0
	w.expect(meta["format"] == format && named && apart != 1, "its format version or machine id is garbled")
	if only := w.only; format == "2" {
		w.only = nil // they are few
		w.bucket(buckets["patches"], func(key string, patch []byte) {
			uid := key[:max(0, len(key)-1)]
			w.expect(key == patchKey(uid, len(w.patches[uid])), "a patch of pod %.64s is out of place", uid)
			w.patches[uid] = append(w.patches[uid], patch)
		})
		w.only = only
	}
	patched := 0
	w.bucket(buckets["pods"], func(uid string, value []byte) {
		text := value[min(crc32.Size, len(value)):]
		sound := string(sealed(text)) == string(value)
		if patches := w.patches[uid]; len(patches) > 0 && (w.only == nil || slices.Contains(w.only, uid)) {
			for _, patch := range patches {
				text = apply(text, patch)
				sound = sound && text != nil
			}
			patched++
		}
		if w.expect(sound, "the record of pod %.64s fails its checksum", uid) {
			if err := valid(uid, text); w.expect(err == nil, "the record of pod %.64s: %v", uid, err) {
				w.records[uid] = slices.Clone(text)
			}
		}
	})
	w.expect(w.only != nil || patched == len(w.patches), "a patch is of no pod")
	// Each page is either used once or free. If not, records were cut off, or a commit would overwrite some.
	for _, id := range w.others {
		w.claim(id)
	}
	if lost := int(w.end) - 2 - len(w.claimed); w.only == nil && lost > 0 || len(w.flaws) > 0 {
		w.damage = fmt.Errorf("ledger %s: %w: %d records kept, %d pages unread, %d flaws: %q", w.file.Name(), ErrDamaged, len(w.records), max(lost, 0), len(w.flaws), w.flaws[:min(len(w.flaws), 10)])
	}
	return w.err
}

func (w *walk) expect(ok bool, flaw string, args ...any) bool {
	if !ok {
		w.flaws = append(w.flaws, fmt.Sprintf(flaw, args...))
	}
	return ok
}

// at yields zeros past the file's end, and for a directory.
func (w *walk) at(offset, length uint64) []byte {
	b := make([]byte, length)
	if _, err := readAt(w.file, b, int64(offset)); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EISDIR) {
		w.err = err
	}
	return b
}

// begin reads the newer of the two meta pages, the second of which is one page in, and the list of free pages.
func (w *walk) begin() (root uint64) {
	var list uint64
	for offset := uint64(0); offset <= 64<<10 && w.metas < 2; offset = max(4<<10, 2*offset) {
		// Flipping a bit back saves the last commit, which bbolt would drop in silence. Bit 512 is past the checksum.
		for bit, m, sum := 512, w.at(offset+headerSize, 65), fnv.New64a(); bit >= 0; bit-- {
			m[bit/8] ^= 1 << (bit % 8)
			sum.Reset()
			if _, _ = sum.Write(m[:56]); sum.Sum64() == u64(m[56:]) {
				if w.metas++; u64(m[48:]) >= w.txid {
					w.size, root, list, w.end, w.txid = max(u32(m[8:]), 1<<10), u64(m[16:]), u64(m[32:]), u64(m[40:]), u64(m[48:])
				}
				w.expect(bit == 512, "a meta page has a flipped bit")
				break
			}
			m[bit/8] ^= 1 << (bit % 8)
		}
	}
	w.expect(w.metas > 0 && w.end*w.size <= uint64(w.info.Size()), "it is truncated, or no ledger")
	p := w.page(list)
	count, ids := u16(p[10:]), p[headerSize:]
	if count == 0xffff { // a longer list begins with its length
		count, ids = u64(ids), ids[8:]
	}
	w.expect(u16(p[8:]) == freePage && count <= uint64(len(ids)/8), "its list of free pages is garbled")
	for i := range min(count, uint64(len(ids)/8)) {
		w.others = append(w.others, u64(ids[8*i:]))
	}
	return root
}

// claim lets each page be used once, so that no walk loops.
func (w *walk) claim(id uint64) (ok bool) {
	if ok = id >= 2 && id < w.end && !w.claimed[id]; ok {
		w.claimed[id] = true
	}
	return w.expect(ok, "page %d is out of place", id)
}

// page returns a page with those that continue it, or else a blank header.
func (w *walk) page(id uint64) []byte {
	h := w.at(min(id, w.end)*w.size, headerSize)
	if u64(h) != id || (id+1+u32(h[12:]))*w.size > uint64(w.info.Size()) || !w.claim(id) {
		return make([]byte, headerSize)
	}
	for i := range u32(h[12:]) {
		w.others = append(w.others, id+1+i)
	}
	return w.at(id*w.size, (1+u32(h[12:]))*w.size)
}

// bucket visits the entries of one. Its header names its root page, or is followed by it.
func (w *walk) bucket(b []byte, visit func(string, []byte)) {
	if len(b) == headerSize {
		w.tree(u64(b), w.page(u64(b)), nil, 0, visit)
	} else if w.expect(len(b) >= 2*headerSize && u64(b) == 0 && u64(b[headerSize:]) == 0, "a bucket is missing or garbled") {
		w.tree(0, b[headerSize:], nil, 0, visit)
	}
}

// tree visits the entries under page p, whose parent says that it begins with first.
func (w *walk) tree(id uint64, p, first []byte, flags uint64, visit func(string, []byte)) {
	kind, length := u16(p[8:]), uint64(len(p))
	count := min(u16(p[10:]), (length-headerSize)/elementSize)
	keys, values := make([][]byte, count), make([][]byte, count)
	// A count that is too low leaves a gap before the first key.
	next, ok := headerSize+u16(p[10:])*elementSize, kind == branchPage || kind == leafPage
	for i := range count {
		at := headerSize + i*elementSize
		flag, key, keyLen, valueLen := u32(p[at:]), at+u32(p[at+4:]), u32(p[at+8:]), u32(p[at+12:])
		if kind == branchPage {
			flag, key, keyLen, valueLen = flags, at+u32(p[at:]), u32(p[at+4:]), 0
		}
		if ok, next = ok && key == next && flag == flags, key+keyLen+valueLen; next <= length {
			keys[i], values[i] = p[key:key+keyLen], p[key+keyLen:next]
		}
	}
	fits := first == nil || count > 0 && slices.Equal(first, keys[0])
	filled := id == 0 && next == length || id != 0 && count > 0 && length-next <= w.size
	if !w.expect(ok && fits && filled, "page %d is garbled", id) && !fits && slices.Contains(w.others, id) {
		return // a wrong pointer led to a free page, whose records are out of date
	}
	for i, key := range keys {
		// A deletion may merge a page with either neighbour, so those count as surroundings.
		near := func(k string) bool {
			return (i < 2 || k >= string(keys[i-1])) && (i+2 >= len(keys) || k < string(keys[i+2]))
		}
		if child := u64(p[headerSize+i*elementSize+8:]); kind != branchPage {
			visit(string(key), values[i])
		} else if w.only == nil || slices.ContainsFunc(w.only, near) {
			w.tree(child, w.page(child), key, flags, visit)
		}
	}
}
