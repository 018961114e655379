package ledgerfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

var flips = flag.String("flips", "sample", "which bits to flip: sample, headers (the start of every page) or all")

func replacing(old, with string) func([]byte) []byte {
	return func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) }
}

func TestABadLedgerIsSetAsideAndTheNodeGoesOn(t *testing.T) {
	metaPages := 2 * pageSize
	for name, c := range map[string]struct {
		kept  int
		spoil func([]byte) []byte
	}{
		"empty":                 {0, func([]byte) []byte { return nil }},
		"cut in its meta pages": {0, func(b []byte) []byte { return b[:5000] }},
		"cut after them":        {0, func(b []byte) []byte { return b[:2*metaPages] }},
		"overwritten":           {0, func(b []byte) []byte { return noise(len(b)) }},
		"pages overwritten":     {0, func(b []byte) []byte { return append(b[:metaPages], noise(len(b)-metaPages)...) }},
		"pages zeroed":          {0, func(b []byte) []byte { return append(b[:metaPages], make([]byte, len(b)-metaPages)...) }},
		"from another machine":  {0, replacing(here, strings.Repeat("a", len(here)))},
		"one value changed":     {49, replacing(`"7","status":"x`, `"7","status":"y`)},
		"one record is invalid": {49, replacing(string(sealed(text("7", 600))), string(sealed(text("8", 600))))},
		"a page's first key":    {49, replacing("0"+string(sealed(text("0", 600))), "1"+string(sealed(text("0", 600))))},
		"a meta page flipped":   {50, func(b []byte) []byte { b[pageSize+64] ^= 4; return b }},
		"format flipped to 3":   {50, replacing("format1", "format3")},
		"format flipped to 9":   {50, replacing("format1", "format9")},
		"machine flipped":       {50, replacing(here, "1"+here[1:])},
	} {
		t.Run(name, func(t *testing.T) {
			data := c.spoil(fileIn(t, filled(t, pods(50))))
			dir := dirWith(t, data)
			if got, err := Read(dir, valid); !strings.Contains(name, "machine") { // Read knows none
				if expectError(t, err, fmt.Sprintf("%d records kept", c.kept)); !errors.Is(err, ErrDamaged) || len(got) != c.kept {
					t.Errorf("Read: %d records, %v", len(got), err)
				}
			}
			l := load(t, dir)
			defer l.Close()
			l.commit(t, nil)
			l.commit(t, records{"new": text("new", 1)})
			if len(l.memory) != c.kept+1 || l.logs.FilterMessageSnippet("ledger set aside").Len() != 1 {
				t.Errorf("%d records, logs %v", len(l.memory), l.logs.All())
			}
			expectOnDisk(t, dir, l.memory)
			expectAside(t, dir, data)
		})
	}
}

func TestASalvageThatIsCutShortLosesNothingMore(t *testing.T) {
	data := replacing(`"7","status":"x`, `"7","status":"y`)(fileIn(t, filled(t, pods(50))))
	want := pods(50)
	delete(want, "7")
	for name, seam := range map[string]*func(string, string) error{"link": &link, "rename": &rename} {
		t.Run(name, func(t *testing.T) {
			dir, crashed := dirWith(t, data), t.TempDir()
			l := load(t, dir)
			defer l.Close()
			undo := swap(t, seam, func(string, string) error { return errors.Join(os.CopyFS(crashed, os.DirFS(dir)), syscall.ENOSPC) })
			_, err := l.try(nil)
			expectError(t, err, "no space left")
			undo()
			l.commit(t, nil)
			expectOnDisk(t, dir, want)
			expectAside(t, dir, data)

			next := load(t, crashed)
			defer next.Close()
			next.commit(t, nil)
			expectOnDisk(t, crashed, want)
		})
	}
}

func TestADirectoryInTheLedgersPlaceIsSetAside(t *testing.T) {
	dir := t.TempDir()
	check.Must(t, os.Mkdir(filepath.Join(dir, Name), 0o700))
	l := load(t, dir)
	defer l.Close()
	l.commit(t, pods(1))
	expectOnDisk(t, dir, pods(1))
	expectAside(t, dir, nil)
}

func TestAPanicOfBboltIsDamage(t *testing.T) {
	dir := filled(t, pods(2))
	before, l := fileIn(t, dir), load(t, dir)
	defer l.Close()
	swap(t, &openBolt, func(string, os.FileMode, *bolt.Options) (*bolt.DB, error) { openBolt = bolt.Open; panic("a bad page") })
	l.commit(t, pods(3))
	expectOnDisk(t, dir, pods(3))
	expectAside(t, dir, before)
}

func TestALedgerIsSetAsideWithoutHardLinks(t *testing.T) {
	swap(t, &link, func(string, string) error { return syscall.EPERM })
	dir := dirWith(t, noise(100))
	l := load(t, dir)
	defer l.Close()
	l.commit(t, pods(1))
	expectOnDisk(t, dir, pods(1))
	expectAside(t, dir, noise(100))
}

func TestATornMetaPageLosesAtMostTheLastCommit(t *testing.T) {
	fresh := filled(t, pods(9))
	used := dirWith(t, fileIn(t, fresh))
	edit(t, used, func(_, pods *bolt.Bucket) error { return pods.Put([]byte("9"), sealed(text("9", 600))) })
	for _, c := range []struct {
		dir        string
		page, want int
	}{{fresh, 0, 9}, {fresh, 1, 9}, {used, 0, 9}, {used, 1, 10}} {
		data := fileIn(t, c.dir)
		clear(data[c.page*pageSize+40:][:40])
		dir := dirWith(t, data)
		l := load(t, dir)
		if !equal(l.memory, pods(c.want)) || l.logs.FilterMessageSnippet("last commit may be lost").Len() != 1 {
			t.Errorf("%+v: %d records, logs %v", c, len(l.memory), l.logs.All())
		}
		l.commit(t, pods(11))
		expectOnDisk(t, dir, pods(11))
		expectAside(t, dir)
		check.Must(t, l.Close())
	}
}

// deep returns a file with three levels, long records, and old pages that are free.
func deep(t *testing.T) (data []byte, all records, root int) {
	dir := t.TempDir()
	l := load(t, dir)
	uid := func(i int) string { return fmt.Sprintf("%02d%0500d", i, 0) }
	for _, step := range []int{1, 7, 11} {
		changes := records{}
		for i := 0; i < 26; i += step {
			changes[uid(i)] = text(uid(i), step)
		}
		changes[uid(5)], changes[uid(step+1)] = text(uid(5), pageSize+step), nil
		l.commit(t, changes)
	}
	check.Must(t, l.db.View(func(tx *bolt.Tx) error {
		pods := tx.Bucket([]byte("pods"))
		if root = int(pods.Root()); pods.Stats().Depth < 3 && pageSize == 4096 {
			t.Fatalf("the tree is too flat: %+v", pods.Stats())
		}
		data = fileIn(t, dir)[:tx.Size()]
		return nil
	}))
	check.Must(t, l.Close())
	return data, l.memory, root
}

func TestABranchThatPointsToItselfLosesOnlyThatChild(t *testing.T) {
	data, all, root := deep(t)
	looped := bytes.Clone(data)
	binary.NativeEndian.PutUint64(looped[root*pageSize+headerSize+8:], uint64(root))
	got, err := Read(dirWith(t, looped), valid)
	if expectError(t, err, "pages unread"); len(got) < len(all)/2 || len(got) == len(all) {
		t.Errorf("%d of %d records", len(got), len(all))
	}

	dir := dirWith(t, data)
	l := load(t, dir)
	defer l.Close()
	l.commit(t, nil)
	check.Must(t, os.WriteFile(filepath.Join(dir, Name), looped, 0o600))
	l.commit(t, records{"0": text("0", 1)})
	expectOnDisk(t, dir, l.memory)
	expectAside(t, dir, looped)
}

// eachFlip calls try with one bit of data flipped, and a directory to work in.
func eachFlip(t *testing.T, data []byte, samples int, try func(dir string)) {
	dir, r := filepath.Join(t.TempDir(), "state"), rand.New(rand.NewPCG(1, 2))
	swap(t, &openBolt, func(path string, mode os.FileMode, o *bolt.Options) (*bolt.DB, error) {
		o.NoSync, o.NoGrowSync = true, true // for speed
		return bolt.Open(path, mode, o)
	})
	var bits []int
	for bit := range 8 * len(data) {
		if *flips == "all" || *flips == "headers" && bit/8%pageSize < 256 {
			bits = append(bits, bit)
		}
	}
	for i := 0; *flips == "sample" && i < samples; i++ { // most of them where a page has its header and table
		bits = append(bits, 8*pageSize*r.IntN(len(data)/pageSize)+r.IntN(8*[]int{16, 80, 200, pageSize}[i%4]))
	}
	at := 0
	defer func() {
		t.Logf("%d flips, the last of bit %d of byte %d of page %d", len(bits), at%8, at/8%pageSize, at/8/pageSize)
	}()
	for _, at = range bits {
		check.Must(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, Name), data, 0o600)))
		data[at/8] ^= 1 << (at % 8)
		try(dir)
		data[at/8] ^= 1 << (at % 8)
	}
}

func TestAFlippedBitLosesNothingInSilence(t *testing.T) {
	data, all, _ := deep(t)
	inline := records{"0": text("0", 9), "1": text("1", 9)}
	for name, c := range map[string]struct {
		data []byte
		all  records
	}{"three levels": {data, all}, "within the root page": {fileIn(t, filled(t, inline)), inline}} {
		t.Run(name, func(t *testing.T) {
			outcomes := map[string]int{}
			eachFlip(t, c.data, 300, func(dir string) {
				check.Must(t, os.WriteFile(filepath.Join(dir, Name), c.data, 0o600))
				l := load(t, dir)
				whole, reported := equal(l.memory, c.all), l.logs.FilterMessageSnippet("is damaged").Len() > 0
				if outcomes[fmt.Sprintf("whole=%t reported=%t", whole, reported)]++; !whole && !reported {
					t.Fatalf("%d of %d records, logs %v", len(l.memory), len(c.all), l.logs.All())
				}
				for uid, text := range l.memory {
					if !bytes.Equal(text, c.all[uid]) {
						outcomes["with an older record"]++
						break
					}
				}
				// Writing every record again touches every page, and uses up the free ones.
				changes := records{}
				for uid := range c.all {
					changes[uid] = text(uid, 40)
				}
				l.commit(t, changes)
				check.Must(t, l.Close())
				if got, err := Read(dir, valid); err != nil || !equal(got, l.memory) {
					t.Fatalf("after a commit: %d of %d records, %v", len(got), len(l.memory), err)
				}
				if reported {
					expectAside(t, dir, c.data)
				} else {
					expectAside(t, dir)
				}
			})
			if t.Log(outcomes); outcomes["whole=false reported=true"] == 0 {
				t.Error("no flip hit a record")
			}
		})
	}
}

func TestABitFlippedInUseIsNotSpreadByACommit(t *testing.T) {
	data, all, _ := deep(t)
	changes := maps.Clone(all)
	for uid := range changes {
		if changes[uid] = text(uid, 40); uid < "10" {
			changes[uid] = nil
		}
	}
	eachFlip(t, data, 200, func(dir string) {
		l := load(t, dir)
		check.Must(t, os.WriteFile(filepath.Join(dir, Name), data, 0o600))
		l.commit(t, changes)
		check.Must(t, l.Close())
		got, err := Read(dir, valid)
		maps.DeleteFunc(got, func(uid string, _ []byte) bool { return l.memory[uid] == nil && err != nil })
		if !equal(got, l.memory) {
			t.Fatalf("%d of %d records, %v", len(got), len(l.memory), err)
		}
	})
}
