package store

import (
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
)

// lookWait is how long Files waits for the disk.
const lookWait = 200 * time.Millisecond

// Files is what the state directory holds.
type Files struct {
	// Size is the ledger's.
	Size     int64
	SetAside []string
}

type directory struct {
	dir string

	lookMu  sync.Mutex
	looking bool
	last    Files
}

// Files looks at the state directory. While its disk hangs, it returns what the last look found.
func (d *directory) Files() Files {
	d.lookMu.Lock()
	defer d.lookMu.Unlock()
	if d.looking || d.dir == "" {
		return d.last
	}
	found := make(chan Files, 1)
	go func() {
		files := Files{SetAside: ledgerfile.SetAside(d.dir)}
		if info, err := os.Stat(filepath.Join(d.dir, ledgerfile.Name)); err == nil {
			files.Size = info.Size()
		}
		found <- files
		d.lookMu.Lock()
		defer d.lookMu.Unlock()
		d.looking = false
	}()
	select {
	case d.last = <-found:
	case <-time.After(lookWait):
		d.looking = true
	}
	return d.last
}
