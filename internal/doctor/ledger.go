package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
)

// lowDisk is several times the ledger of a full node.
const lowDisk = 256 << 20

// checkStateDir gives up on a disk that hangs.
func (e *exam) checkStateDir() {
	done := make(chan []Finding, 1)
	go func(own exam) {
		own.checkDisk()
		own.checkLedger()
		done <- own.findings
	}(exam{Node: e.Node, status: e.status})
	select {
	case findings := <-done:
		e.findings = append(e.findings, findings...)
	case <-time.After(2 * e.Patience):
		e.add(Fault, "disk", e.Config.StateDir+" does not answer", "repair its disk; a running proxy serves from memory, so do not restart it")
	}
}

func (e *exam) checkLedger() {
	const topic = "ledger"
	dir := e.Config.StateDir
	for _, file := range ledgerfile.SetAside(dir) {
		e.add(Warning, topic, file+" was set aside as damaged or another machine's, so evidence may be missing",
			"check the disk unless it was cloned, then delete the file")
	}
	if inUse := e.status.GetStateDir(); e.status != nil && e.status.GetMode() != config.Forward {
		if problem := e.status.GetLedgerError(); problem != "" {
			e.add(map[bool]Level{true: Warning, false: Fault}[e.faulted("disk")], topic, "is not reaching the disk: "+problem, "free or repair the disk of "+inUse+" before the proxy is next restarted")
		} else {
			e.ok(topic, "is written to %s", inUse)
		}
		if sameFile(inUse, dir) {
			return
		}
	}
	switch _, err := admin.ReadFile(dir); {
	case errors.Is(err, fs.ErrNotExist):
		e.ok(topic, "will be made in %s", dir)
	case errors.Is(err, fs.ErrPermission):
		e.add(Fault, topic, err.Error(), rootAdvice)
	case errors.Is(err, ledgerfile.ErrDamaged):
		e.add(Fault, topic, err.Error(), "check the disk; the next start keeps the good records and sets the file aside")
	case err != nil:
		e.add(Fault, topic, err.Error(), "a newer file needs its release; one in use has a proxy at another listen path")
	default:
		e.ok(topic, "the file in %s is sound", dir)
	}
}

func (e *exam) checkDisk() {
	dir := e.Config.StateDir
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	for errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = unix.Statfs(dir, &disk)
	}
	if err != nil {
		e.add(Fault, "disk", fmt.Sprintf("%s: %s", dir, err), "set state-dir to a directory on a local disk")
		return
	}
	e.findings = append(e.findings, judgeDisk(dir, &disk))
}

func judgeDisk(dir string, disk *unix.Statfs_t) Finding {
	const topic = "disk"
	free := disk.Bavail * uint64(disk.Bsize)
	fact := fmt.Sprintf("%d MiB free at %s", free>>20, dir)
	switch {
	case disk.Flags&unix.ST_RDONLY != 0:
		return Finding{Fault, topic, dir + " is read-only", "set state-dir to a directory that can be written"}
	case disk.Bfree == 0:
		return Finding{Fault, topic, fact, "free some space: the ledger cannot grow"}
	case disk.Type == unix.TMPFS_MAGIC:
		return Finding{Warning, topic, dir + " is in memory, so a reboot empties the ledger", "set state-dir to a directory on a local disk"}
	case free < lowDisk:
		return Finding{Warning, topic, fact, "free some space, so that the ledger can grow"}
	}
	return Finding{OK, topic, fact, ""}
}
