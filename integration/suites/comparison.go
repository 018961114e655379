package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

// sides words the two ways in which a suite runs: the control, and the trial that must do as well.
type sides struct{ control, trial string }

var (
	proxySides = sides{"directly", "through the proxy"}
	chaosSides = sides{"without chaos", "with chaos"}
)

// A round is the same specs run both ways.
type round struct{ control, trial results }

func newRound() round { return round{results{}, results{}} }

func (r round) add(more round) {
	maps.Copy(r.control, more.control)
	maps.Copy(r.trial, more.trial)
}

// suspects lists the specs that passed in the control and not in the trial.
func (r round) suspects() []string {
	specs := slices.DeleteFunc(r.control.passes(), func(spec string) bool { return r.trial[spec] == passed })
	slices.Sort(specs)
	return specs
}

func (s sides) describe(r round, spec string) string {
	return fmt.Sprintf("%s %s, %s %s", r.control.of(spec), s.control, r.trial.of(spec), s.trial)
}

// A comparison is a first round, and a second one of its suspects.
type comparison struct {
	sides
	first, second round
}

// final gives each spec its latest verdict. One that reached none in the second round keeps its first.
func (c comparison) final() round {
	r := newRound()
	r.add(c.first)
	r.add(c.second)
	return r
}

// judge fails if a spec passes only in the control, or fewer than minimum pass in the trial.
func (c comparison) judge(minimum int) error {
	final := c.final()
	var faults []error
	for _, spec := range final.suspects() {
		faults = append(faults, fmt.Errorf("passes only %s: %s", c.control, spec))
	}
	if n := len(final.trial.passes()); n < minimum {
		faults = append(faults, fmt.Errorf("%d specs pass %s, and at least %d must", n, c.trial, minimum))
	}
	return errors.Join(faults...)
}

// print lists every spec that did not pass in the first round, and the totals.
func (c comparison) print(w io.Writer) {
	suspects := c.first.suspects()
	unsuccessful := slices.Clone(suspects)
	for _, side := range []results{c.first.control, c.first.trial} {
		for spec, s := range side {
			if s != passed {
				unsuccessful = append(unsuccessful, spec)
			}
		}
	}
	slices.Sort(unsuccessful)
	for _, spec := range slices.Compact(unsuccessful) {
		fmt.Fprintf(w, "%s\n    %s\n", spec, c.describe(c.first, spec))
		if slices.Contains(suspects, spec) && len(c.second.control)+len(c.second.trial) > 0 {
			fmt.Fprintf(w, "    again: %s\n", c.describe(c.second, spec))
		}
	}
	total := func(title string, r round) {
		fmt.Fprintf(w, "%s: %d of %d passed %s, %d of %d %s\n",
			title, len(r.control.passes()), len(r.control), c.control, len(r.trial.passes()), len(r.trial), c.trial)
	}
	total("first round", c.first)
	total("in the end", c.final())
}
