package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

// A round is the same specs run both ways.
type round struct{ direct, proxied results }

func newRound() round { return round{results{}, results{}} }

func (r round) add(more round) {
	maps.Copy(r.direct, more.direct)
	maps.Copy(r.proxied, more.proxied)
}

// suspects lists the specs that passed directly and not through the proxy.
func (r round) suspects() []string {
	specs := slices.DeleteFunc(r.direct.passes(), func(spec string) bool { return r.proxied[spec] == passed })
	slices.Sort(specs)
	return specs
}

func (r round) describe(spec string) string {
	return fmt.Sprintf("%s directly, %s through the proxy", r.direct.of(spec), r.proxied.of(spec))
}

// A comparison is a first round, and a second one of its suspects.
type comparison struct{ first, second round }

// final gives each spec its latest verdict. One that reached none in the second round keeps its first.
func (c comparison) final() round {
	r := newRound()
	r.add(c.first)
	r.add(c.second)
	return r
}

// judge fails if a spec passes only directly, or fewer than minimum pass through the proxy.
func (c comparison) judge(minimum int) error {
	final := c.final()
	var faults []error
	for _, spec := range final.suspects() {
		faults = append(faults, fmt.Errorf("passes only without the proxy: %s", spec))
	}
	if n := len(final.proxied.passes()); n < minimum {
		faults = append(faults, fmt.Errorf("%d specs pass through the proxy, and at least %d must", n, minimum))
	}
	return errors.Join(faults...)
}

// print lists every spec that did not pass in the first round, and the totals.
func (c comparison) print(w io.Writer) {
	suspects := c.first.suspects()
	unsuccessful := slices.Clone(suspects)
	for _, side := range []results{c.first.direct, c.first.proxied} {
		for spec, s := range side {
			if s != passed {
				unsuccessful = append(unsuccessful, spec)
			}
		}
	}
	slices.Sort(unsuccessful)
	for _, spec := range slices.Compact(unsuccessful) {
		fmt.Fprintf(w, "%s\n    %s\n", spec, c.first.describe(spec))
		if slices.Contains(suspects, spec) {
			fmt.Fprintf(w, "    again: %s\n", c.second.describe(spec))
		}
	}
	total := func(title string, r round) {
		fmt.Fprintf(w, "%s: %d of %d passed directly, %d of %d through the proxy\n",
			title, len(r.direct.passes()), len(r.direct), len(r.proxied.passes()), len(r.proxied))
	}
	total("first round", c.first)
	total("in the end", c.final())
}
