// Package enable puts the proxy under a node's kubelet, and takes it out again.
// Each works out all its steps before it takes the first.
package enable

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

// Node is the node that this program runs on.
type Node struct {
	ConfigFile string
	// Version is that of this program.
	Version string
	DryRun  bool
	// Timeout bounds each wait for the proxy or the kubelet.
	Timeout time.Duration
	// Say prints a line.
	Say func(format string, args ...any)
}

const (
	// patience is a few of a live kubelet's relists.
	patience = 4 * time.Second
	// steady is how long a new kubelet must stay up. Most that fail do so at once.
	steady = 5 * time.Second
	// undoWait bounds each step of putting things back.
	undoWait = 2 * time.Minute
)

// step is one thing to do. undo is called if it has failed too.
type step struct {
	what     []string
	do, undo func(context.Context) error
}

func changeStep(c change) step {
	return step{c.describe(), func(context.Context) error { return c.apply() }, func(context.Context) error {
		if now, err := read(c.Path); err == nil && (now == nil) == (c.Before == nil) && textOf(now) == textOf(c.Before) {
			return nil
		}
		return c.reversed().apply()
	}}
}

// take returns the steps that were begun.
func (n Node) take(ctx context.Context, steps []step) (begun []step, _ error) {
	for i, s := range steps {
		for _, line := range s.what {
			n.Say("%s", line)
		}
		if n.DryRun || s.do == nil {
			continue
		}
		if err := s.do(ctx); err != nil || ctx.Err() != nil {
			return steps[:i+1], cmp.Or(context.Cause(ctx), err)
		}
	}
	return steps, nil
}

// lock keeps two runs from undoing each other, until the process ends.
func lock() error {
	if os.Geteuid() != 0 {
		return errors.New("run this as root")
	}
	fd, err := unix.Open("/run/systemd/system", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &UnknownSetupError{Why: "systemd does not run this node"}
	}
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		return errors.New("another enable or disable is running")
	}
	return nil
}

// UnknownSetupError is a node on which the steps must be taken by hand.
type UnknownSetupError struct{ Why string }

func (e *UnknownSetupError) Error() string { return "nothing was changed, as " + e.Why }

func (n Node) examiner(cfg config.Config) doctor.Node {
	return doctor.Node{Config: cfg, Root: "/", Patience: patience}
}

// await returns check's last error if that has not passed in time, or at once if it is final.
func (n Node) await(ctx context.Context, check func() (final bool, _ error)) error {
	for end := time.Now().Add(n.Timeout); ; time.Sleep(200 * time.Millisecond) {
		if final, err := check(); err == nil || final || ctx.Err() != nil || time.Now().After(end) {
			return err
		}
	}
}

// restartKubelet waits until the new one has stayed up, and passes check.
func (n Node) restartKubelet(ctx context.Context, check func() error) error {
	u, err := showUnit(ctx, kubeletUnit)
	if u.get("NeedDaemonReload") == "yes" {
		_, err = systemctl(ctx, "daemon-reload")
	}
	for _, verb := range []string{"reset-failed", "restart"} {
		if err == nil {
			_, err = systemctl(ctx, verb, kubeletUnit)
		}
	}
	if err != nil {
		return err
	}
	pid, since := "", time.Now()
	return n.await(ctx, func() (bool, error) {
		u, err := showUnit(ctx, kubeletUnit)
		if now := u.get("MainPID"); now != pid || now == "0" {
			pid, since = now, time.Now()
		}
		switch restarts := u.get("NRestarts"); {
		case err != nil:
			return false, err
		case restarts != "0" && restarts != "1" || u.get("ActiveState") == "failed":
			return true, errors.New("the kubelet keeps failing: see journalctl -u kubelet")
		case time.Since(since) < steady:
			return false, errors.New("the kubelet has not stayed up: see journalctl -u kubelet")
		}
		return false, check()
	})
}

// The backup has the kubelet's files as enable found and left them.
func (n Node) backupFile() string {
	return filepath.Join(filepath.Dir(n.ConfigFile), "kubelet-backup.json")
}

func (n Node) readBackup() (changes []change, _ error) {
	text, err := read(n.backupFile())
	if err != nil || text == nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(*text), &changes); err != nil {
		return nil, fmt.Errorf("%s is damaged; delete it to go on without it: %w", n.backupFile(), err)
	}
	return changes, nil
}

func (n Node) backupStep(changes []change) (step, error) {
	before, err := read(n.backupFile())
	text, _ := json.MarshalIndent(changes, "", "  ") // strings always encode
	s := changeStep(change{n.backupFile(), before, new(string(text))})
	s.what = []string{"save the kubelet's files in " + n.backupFile()}
	s.do = func(context.Context) error { return replaceFile(n.backupFile(), text, 0o600) }
	for _, c := range changes {
		if textOf(c.Before) != strings.ToValidUTF8(textOf(c.Before), "") { // JSON would not give it back
			err = fmt.Errorf("cannot parse %s: it is not UTF-8", c.Path)
		}
	}
	return s, err
}
