package ledgerfile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// Each start of a container is a commit. For a pod of hundreds, to write its whole
// text each time would be quadratic, so a large text is kept as an earlier one and patches.
//
// A patch is the CRC-32 of its result (4 bytes, big-endian), and then runs. Each run is
// three uvarints, the offset and length of a piece of the text before and the length of
// new bytes, and then those bytes.
const (
	largeText  = 64 << 10
	maxPatches = 64
)

func patchKey(uid string, n int) string { return uid + string([]byte{byte(n)}) }

// diff finds the objects of a JSON text that have stayed as they were.
func diff(before, after []byte) []byte {
	end := []byte("},")
	offsets, offset := map[string]int{}, 0
	for piece := range bytes.SplitAfterSeq(before, end) {
		offsets[string(piece)] = offset
		offset += len(piece)
	}
	patch := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(after))
	var (
		from, to int
		added    []byte
	)
	endRun := func() {
		for _, n := range []int{from, to - from, len(added)} {
			patch = binary.AppendUvarint(patch, uint64(n))
		}
		patch = append(patch, added...)
	}
	for piece := range bytes.SplitAfterSeq(after, end) {
		if len(added) == 0 && bytes.HasPrefix(before[to:], piece) {
			to += len(piece)
		} else if offset, known := offsets[string(piece)]; known {
			endRun()
			from, to, added = offset, offset+len(piece), nil
		} else {
			added = append(added, piece...)
		}
	}
	endRun()
	return patch
}

// apply returns nil if the patch is damaged, or not for this text.
func apply(before, patch []byte) []byte {
	if len(patch) < crc32.Size {
		return nil
	}
	after, runs := make([]byte, 0, len(before)+len(patch)), bytes.NewBuffer(patch[crc32.Size:])
	next := func(most int) int {
		n, _ := binary.ReadUvarint(runs) // the checksum finds a bad one
		return int(min(n, uint64(most)))
	}
	for runs.Len() > 0 {
		kept := before[next(len(before)):]
		after = append(after, kept[:next(len(kept))]...)
		after = append(after, runs.Next(next(len(patch)))...)
	}
	if crc32.ChecksumIEEE(after) != binary.BigEndian.Uint32(patch) {
		return nil
	}
	return after
}

// toPatches takes the changes to large texts out of records. It returns the patches to store,
// and as nil those of the remaining records, which are written whole.
func (w *walk) toPatches(records map[string][]byte) map[string][]byte {
	patches := map[string][]byte{}
	for uid, text := range records {
		if len(text) >= largeText && w.records[uid] != nil && len(w.patches[uid]) < maxPatches {
			patches[patchKey(uid, len(w.patches[uid]))] = diff(w.records[uid], text)
			delete(records, uid)
		}
	}
	return w.withoutPatches(records, patches)
}

func (w *walk) withoutPatches(records, patches map[string][]byte) map[string][]byte {
	for uid := range records {
		for n := range w.patches[uid] {
			patches[patchKey(uid, n)] = nil
		}
	}
	return patches
}

// fold writes each patched text whole, so that every release can read the file.
func (f *File) fold() error {
	w, err := f.check(nil)
	if err != nil {
		return err
	}
	records := map[string][]byte{}
	for uid := range w.patches {
		records[uid] = nil
	}
	if w, err = f.check(records); err != nil || w.damage != nil || w.txid != f.txid {
		return err // the next start deals with a file that is not as it was left
	}
	for uid := range records {
		records[uid] = w.records[uid]
	}
	return f.write(f.path, records, w.withoutPatches(records, map[string][]byte{}))
}
