package ledgerfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"slices"
)

// A bbolt page has a header (id 8 bytes, kind 2, count 2, further pages 4), a
// table of elements, and then their keys and values without gaps.
const headerSize, elementSize, branchPage, leafPage, freePage, bucketFlag = 16, 16, 0x01, 0x02, 0x10, 0x01

func u16(b []byte) uint64 { return uint64(binary.NativeEndian.Uint16(b)) }
func u32(b []byte) uint64 { return uint64(binary.NativeEndian.Uint32(b)) }
func u64(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }

// A walk reads the file without bbolt, which loops, panics or skips records on
// a bad page, and through whose mapping a read error looks like damage.
type walk struct {
	file            *os.File
	info            os.FileInfo
	only            []string // unless nil, the sorted keys whose surroundings alone are read
	size, end, txid uint64   // a page's length, the number of pages, the last commit
	claimed         map[uint64]bool
	further         []uint64 // pages that continue another, claimed last lest a wrong length hide one
	records         map[string][]byte
	metas           int // how many meta pages are readable
	foreign         bool
	flaws           []string
	damage, err     error // the flaws summed up; a failure to read
}

func (w *walk) expect(ok bool, flaw string, args ...any) bool {
	if !ok {
		w.flaws = append(w.flaws, fmt.Sprintf(flaw, args...))
	}
	return ok
}

// at yields zeros past the file's end.
func (w *walk) at(offset, length uint64) []byte {
	b := make([]byte, length)
	if _, err := readAt(w.file, b, int64(offset)); err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return b
}

func sound(meta []byte) bool {
	sum := fnv.New64a()
	_, _ = sum.Write(meta[:56]) // a hash takes all
	return sum.Sum64() == u64(meta[56:]) && u32(meta[8:]) >= 4<<10
}

// begin reads the newer of the two meta pages, the second of which is one page in.
func (w *walk) begin() (root, freeList uint64) {
	for offset := uint64(0); offset <= 64<<10 && w.metas < 2; offset = max(4<<10, 2*offset) {
		m := w.at(offset+headerSize, 64)
		// Flipping a bit back saves the last commit, which bbolt would drop in silence.
		for bit := 0; bit < 8*len(m) && !sound(m); bit++ {
			if m[bit/8] ^= 1 << (bit % 8); w.expect(!sound(m), "a meta page has a flipped bit") {
				m[bit/8] ^= 1 << (bit % 8)
			}
		}
		if sound(m) {
			if w.metas++; u64(m[48:]) >= w.txid {
				w.size, root, freeList, w.end, w.txid = u32(m[8:]), u64(m[16:]), u64(m[32:]), u64(m[40:]), u64(m[48:])
			}
		}
	}
	w.expect(w.metas > 0 && w.end*w.size <= uint64(w.info.Size()), "it is truncated, or no ledger")
	return root, freeList
}

// claim lets each page be used once, so that no walk loops.
func (w *walk) claim(id uint64) (ok bool) {
	ok, w.claimed[id] = id >= 2 && id < w.end && !w.claimed[id], true
	return w.expect(ok, "page %d is out of place", id)
}

// page returns a page with those that continue it, or else a blank header.
func (w *walk) page(id uint64) []byte {
	h := w.at(min(id, w.end)*w.size, headerSize)
	if !w.claim(id) || u64(h) != id || (id+1+u32(h[12:]))*w.size > uint64(w.info.Size()) {
		return make([]byte, headerSize)
	}
	for i := range u32(h[12:]) {
		w.further = append(w.further, id+1+i)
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
	var keys, values [][]byte
	kind, count, length := u16(p[8:]), u16(p[10:]), uint64(len(p))
	next, ok := headerSize+count*elementSize, kind == branchPage || kind == leafPage
	for at := uint64(headerSize); at < headerSize+count*elementSize && at+elementSize <= length; at += elementSize {
		flag, key, keyLen, valueLen := u32(p[at:]), at+u32(p[at+4:]), u32(p[at+8:]), u32(p[at+12:])
		if kind == branchPage {
			flag, key, keyLen, valueLen = flags, at+u32(p[at:]), u32(p[at+4:]), 0
		}
		// A lower count leaves a gap before the first key, and so does not pass.
		if ok, next = ok && key == next && flag == flags, key+keyLen+valueLen; keyLen > 0 && next <= length {
			value := p[key+keyLen : next]
			if kind == branchPage {
				value = p[at+8:] // the child's id
			}
			keys, values = append(keys, p[key:key+keyLen]), append(values, value)
		}
	}
	// A page that begins otherwise is a stray one, with records that are long out of date.
	stray := first != nil && (len(keys) == 0 || !bytes.Equal(first, keys[0]))
	filled := id == 0 && next == length || id != 0 && count > 0 && length-next <= w.size
	w.expect(ok && filled && !stray && len(keys) == int(count), "page %d is garbled", id)
	for i := 0; i < len(keys) && !stray; i++ {
		if kind != branchPage {
			visit(string(keys[i]), values[i])
		} else if w.only == nil || w.near(keys, i) {
			w.tree(u64(values[i]), w.page(u64(values[i])), keys[i], flags, visit)
		}
	}
}

// near reports whether a wanted key is under child i, or under a neighbour that a deletion may merge it with.
func (w *walk) near(keys [][]byte, i int) bool {
	return slices.ContainsFunc(w.only, func(key string) bool {
		return (i < 2 || key >= string(keys[i-1])) && (i+2 >= len(keys) || key < string(keys[i+2]))
	})
}

// audit checks that each page is either used once or free. If not, records were
// cut off, or a commit would overwrite some.
func (w *walk) audit(freeList uint64) {
	p := w.page(freeList)
	count, ids := u16(p[10:]), p[headerSize:]
	if count == 0xffff { // a longer list begins with its length
		count, ids = u64(ids), ids[8:]
	}
	if w.expect(u16(p[8:]) == freePage && count <= uint64(len(ids)/8), "its list of free pages is garbled") {
		for i := range count {
			w.further = append(w.further, u64(ids[8*i:]))
		}
	}
	for _, id := range w.further {
		w.claim(id)
	}
	w.expect(w.only != nil || uint64(len(w.claimed))+2 >= w.end, "%d pages are cut off", w.end-2-uint64(len(w.claimed)))
}
