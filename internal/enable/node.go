// Package enable puts the proxy under a node's kubelet, and takes it out again.
// Each works out all its steps before it takes the first.
package enable

import (
	"cmp"
	"context"
	"errors"
	"os"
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
	// Force restarts the kubelet whatever it is doing.
	Force bool
	// Timeout bounds each wait for the proxy or the kubelet.
	Timeout time.Duration
	// Say prints a line.
	Say func(format string, args ...any)
}

const (
	// patience is a few of a live kubelet's relists.
	patience = 4 * time.Second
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

func changeSteps(changes []change) (steps []step) {
	for _, c := range changes {
		steps = append(steps, changeStep(c))
	}
	return steps
}

// silentSteps is for the files that the command keeps for itself.
func silentSteps(changes []change) []step {
	steps := changeSteps(changes)
	for i := range steps {
		steps[i].what = nil
	}
	return steps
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
	fd, err := unix.Open(localUnits, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &UnknownSetupError{Why: "this node has no systemd"}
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
