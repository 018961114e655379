// Package exits learns how a container ends without asking the runtime's daemon. It only reads.
//
// A container's parent is its monitor: containerd's shim, or CRI-O's conmon. That has the exit code whether or
// not the daemon runs. The kernel tells when to ask, so no connection to a shim stays open unless the container has
// no process of its own on the node. If the monitor hangs, the kernel may have the code too.
package exits

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// monitorWait is how long a monitor has to tell of a process that has ended.
	monitorWait = 2 * time.Second
	// startWait is how long a start may still take effect once its call has failed.
	startWait = 2 * time.Second
	pollEvery = 20 * time.Millisecond
)

// A monitor is that of one container.
type monitor interface {
	pidFile() string
	// released reports whether the monitor's files prove that the workload was let go.
	released() bool
	wait(context.Context) (state.Ended, error)
}

// Bundles finds the folder that a runtime keeps for each container. The zero value is ready.
type Bundles struct {
	mu       sync.Mutex
	roots    map[string]bool
	searched time.Time
}

// The mounts in a bundle show where a runtime keeps them, whatever its settings, and while it is down.
var bundleMount = regexp.MustCompile(`^(.*/io\.containerd\.runtime\.v2\.task/k8s\.io|.*-containers)/[^/]+/(?:rootfs|userdata/shm)$`)

func (b *Bundles) find(id string) (monitor, error) {
	asked := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		for root := range b.roots {
			dir := filepath.Join(root, id)
			if !exists(dir) || filepath.Base(dir) != id {
				continue
			}
			if filepath.Base(root) == namespace {
				return newShim(dir, id), nil
			}
			return conmon{dir, id}, nil
		}
		if !b.searched.Before(asked) {
			return nil, errors.New("it has no bundle")
		}
		b.roots, b.searched = map[string]bool{}, time.Now()
		if _, err := mountinfo.GetMounts(b.noteRoot); err != nil {
			return nil, fmt.Errorf("look for its bundle: %w", err)
		}
	}
}

func (b *Bundles) noteRoot(m *mountinfo.Info) (skip, stop bool) {
	if found := bundleMount.FindStringSubmatch(m.Mountpoint); found != nil {
		b.roots[found[1]] = true
	}
	return true, false
}

// open works on a goroutine of its own. A stack that had grown for this would stay so for the container's whole life.
func (b *Bundles) open(id string) (m monitor, p *process, err error) {
	var opening sync.WaitGroup
	opening.Go(func() {
		if m, err = b.find(id); err == nil {
			p = openProcess(m.pidFile(), id)
		}
	})
	opening.Wait()
	return m, p, err
}

// Wait returns once the container has ended. Unless it is known to have started, that needs proof:
// a runtime's own process waits in a created container, and can end with any code but 0.
func (b *Bundles) Wait(ctx context.Context, id string, started bool) (state.Ended, error) {
	m, process, err := b.open(id)
	if err != nil {
		return state.Ended{}, err
	}
	defer process.close()
	proof := make(chan startProof, 1)
	if started {
		proof <- running
	} else { // the runtime may be about to delete the task, so neither question waits for the other
		go func() { proof <- watchStart(ctx, m, process) }()
	}
	ended, err := await(ctx, m, process)
	// runc's files look the same while it deletes a container that it has killed unstarted.
	if p := <-proof; err == nil && ended.Code != 0 && (p == noProof || p == released && ended.Code == 128+int32(syscall.SIGKILL)) {
		err = errors.New("it may have ended before it started")
	}
	ended.ID = id
	return ended, err
}

type startProof int

const (
	noProof startProof = iota
	released
	running
)

func watchStart(ctx context.Context, m monitor, p *process) (proof startProof) {
	ctx, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	for !p.hasExeced() {
		if m.released() {
			proof = released
		}
		if p == nil || p.hasEnded() || !clock.Sleep(ctx, pollEvery) {
			return proof
		}
	}
	return running
}

func await(ctx context.Context, m monitor, p *process) (state.Ended, error) {
	if p == nil {
		return m.wait(ctx)
	}
	if err := p.wait(ctx); err != nil {
		return state.Ended{}, err
	}
	at := time.Now()
	bounded, cancel := context.WithTimeout(ctx, monitorWait)
	defer cancel()
	ended, err := m.wait(bounded)
	// A runtime kills the containers of a shim that has died, one by one. An exit may then be only the answer to another's.
	// So the kernel's word counts only if the monitor is there: it is silent, or says that the task has been deleted.
	silent := bounded.Err() != nil
	if _, answered := status.FromError(err); err != nil && (silent || answered) {
		if code, known := p.exitCode(); known {
			return state.Ended{Code: code, At: at, ShimHung: silent}, nil
		}
	}
	return ended, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
