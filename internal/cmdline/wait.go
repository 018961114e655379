package cmdline

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/output"
	"github.com/cri-ledger/cri-ledger/internal/values"
)

// Wait is what the flags of wait have chosen.
type Wait struct {
	*Filter
	Goal, Format string
	Timeout      time.Duration
	All, Drained *bool
}

// WaitFlags gives a command those flags.
func WaitFlags(cmd *cli.Command) *Wait {
	w := new(Wait)
	ChoiceFlag(cmd, &w.Goal, "for", "wait for `STATE`")
	ParsedFlag(cmd, &w.Timeout, values.Duration, "timeout", "2m", "give up after `DURATION`; 0 checks once")
	w.All, w.Filter = BoolFlag(cmd, "all", "wait for every pod that passes the filters"), ownerFlags(cmd)
	w.podFlags(cmd)
	w.Drained = BoolFlag(cmd, "drained", "wait until only DaemonSet and static pods are left")
	OutputFlag(cmd, &w.Format)
	return w
}

// Check says what is wrong with the flags and operands together. withPod names the filters that may come with one POD.
func (w *Wait) Check(c *cli.Context, withPod ...string) error {
	filters := slices.DeleteFunc([]string{"namespace", "owner", "name", "inactive"}, func(name string) bool { return !c.IsSet(name) })
	switch {
	case *w.Drained && (c.Args().Present() || c.IsSet("all") || c.IsSet("for") || len(filters) > 0):
		return errors.New("--drained is about the whole node, and takes no POD, --all, --for or filter")
	case *w.Drained, *w.All && !c.Args().Present():
		return nil
	case *w.All || !c.Args().Present():
		return errors.New("wait takes either one POD or --all, or --drained")
	}
	for _, name := range filters {
		if !slices.Contains(withPod, name) {
			return fmt.Errorf("--%s needs --all; one pod may be named as NAMESPACE/NAME", name)
		}
	}
	return OnePod(c)
}

// TimedOut is the error of a wait that ends with so many pods short of the goal.
func (w *Wait) TimedOut(pods int) error {
	return fmt.Errorf("%w after %s: %s not %s", ErrTimeout, w.Timeout, output.Count(pods, "pod is", "pods are"), w.Goal)
}
