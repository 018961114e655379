// Package logtail keeps the end of each ended container's log, past the removal of its pod.
package logtail

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// openWait is how long an exit is held back for its log to be opened. The kubelet
	// may delete the file as soon as it hears, but a slow disk must not stall it.
	openWait = 50 * time.Millisecond
	// backlog bounds the logs that are being opened or wait to be copied.
	backlog = 512
	// block is the least that a file takes on disk.
	block = 4 << 10
)

// Keeper has one file for each container of a pod: the tail of its last run that ended.
type Keeper struct {
	Settings

	slots      chan struct{}
	opened     chan opened
	logFailure rate.Sometimes
}

// Settings are a Keeper's.
type Settings struct {
	StateDir string
	// Size bounds each tail, and Total all of them. With no Size none is kept, and earlier ones still expire.
	Size, Total int64
	Retention   time.Duration
	// Pods returns those in the ledger's memory. MayBeArchived takes the key of any other.
	Pods          func() []*state.Pod
	MayBeArchived func(key string) bool
	Log           *zap.Logger
}

type opened struct {
	log  *os.File
	name string
}

// New returns a Keeper, which copies nothing until it is Run.
func New(s Settings) *Keeper {
	return &Keeper{Settings: s, slots: make(chan struct{}, backlog), opened: make(chan opened, backlog), logFailure: rate.Sometimes{Interval: time.Minute}}
}

func dir(stateDir string) string { return filepath.Join(stateDir, "logs") }

func fileName(uid, container string) string { return archive.Key(uid) + "-" + archive.Key(container) }

// Read returns what was kept of a container's log.
func Read(stateDir, uid, container string) ([]byte, error) {
	return os.ReadFile(filepath.Join(dir(stateDir), fileName(uid, container)))
}

// Keep takes in a container that has ended.
func (k *Keeper) Keep(p *state.Pod, r state.Record) {
	if k.Size == 0 || r.LogPath == "" {
		return
	}
	for other := range p.Records() {
		if other.Name == r.Name && other.Attempt > r.Attempt && other.State == state.Exited {
			return
		}
	}
	select {
	case k.slots <- struct{}{}:
	default:
		k.failed(errors.New("too many logs wait for the disk"))
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if log, err := openLog(p, r.LogPath); err == nil {
			k.opened <- opened{log, fileName(p.UID(), r.Name)}
		} else if <-k.slots; !errors.Is(err, fs.ErrNotExist) {
			k.failed(fmt.Errorf("pod %s: %w", p, err))
		}
	}()
	select {
	case <-done:
	case <-time.After(openWait):
	}
}

func (k *Keeper) failed(err error) {
	k.logFailure.Do(func() { k.Log.Warn("a container's log is not kept", zap.Error(err)) })
}

// Run copies and expires tails until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	expiry := time.NewTicker(min(max(k.Retention, time.Second), time.Minute))
	defer expiry.Stop()
	for used := k.sweep(k.Total); ctx.Err() == nil || len(k.opened) > 0; {
		select {
		case <-ctx.Done():
		case <-expiry.C:
			used = k.sweep(k.Total)
		case o := <-k.opened:
			text, err := tail(o.log, min(k.Size, k.Total))
			size := max(int64(len(text)), block)
			if used += size; used > k.Total {
				used = k.sweep(k.Total*9/10-size) + size // a tenth at a time, as a sweep reads the whole folder
			}
			if err = cmp.Or(err, o.log.Close()); err == nil {
				err = k.write(o.name, text)
			}
			if <-k.slots; err != nil {
				k.failed(err)
			}
		}
	}
}

func (k *Keeper) write(name string, text []byte) error {
	fresh := filepath.Join(dir(k.StateDir), "new")
	if err := cmp.Or(os.MkdirAll(dir(k.StateDir), 0o700), os.WriteFile(fresh, text, 0o600)); err != nil {
		return errors.Join(err, os.Remove(fresh)) // the ledger needs the room more
	}
	return os.Rename(fresh, filepath.Join(dir(k.StateDir), name))
}

// sweep deletes the tails whose pods have expired, and the oldest beyond limit. It returns the size of the rest.
func (k *Keeper) sweep(limit int64) (used int64) {
	entries, _ := os.ReadDir(dir(k.StateDir)) // there may be no folder
	if len(entries) == 0 {
		return 0
	}
	known := map[string]bool{}
	for _, p := range k.Pods() {
		known[archive.Key(p.UID())] = true
	}
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		pod, _, _ := strings.Cut(file.Name(), "-")
		size := max(file.Size(), block)
		if used+size <= limit && (known[pod] || k.MayBeArchived(pod) || time.Since(file.ModTime()) < k.Retention) {
			used += size
		} else if err := os.Remove(filepath.Join(dir(k.StateDir), file.Name())); err != nil {
			k.failed(err)
		}
	}
	return used
}
