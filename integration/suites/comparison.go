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

// specs lists the specs that ran either way and for which match is true.
func (r round) specs(match func(passedDirectly, passedProxied bool) bool) []string {
	all := maps.Clone(r.direct)
	maps.Copy(all, r.proxied)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(spec string) bool {
		return !match(r.direct[spec] == passed, r.proxied[spec] == passed)
	})
}

func (r round) differing() []string { return r.specs(func(d, p bool) bool { return d != p }) }

func (r round) describe(spec string) string {
	return fmt.Sprintf("%s directly, %s through the proxy", r.direct.of(spec), r.proxied.of(spec))
}

// A comparison is a first round, and a second one of the specs that differed in it.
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
	for _, spec := range final.specs(func(d, p bool) bool { return d && !p }) {
		faults = append(faults, fmt.Errorf("passes only without the proxy: %s", spec))
	}
	if n := final.proxied.passes(); n < minimum {
		faults = append(faults, fmt.Errorf("%d specs pass through the proxy, and at least %d must", n, minimum))
	}
	return errors.Join(faults...)
}

func (c comparison) print(w io.Writer) {
	for _, spec := range c.first.specs(func(d, p bool) bool { return !d && !p }) {
		fmt.Fprintf(w, "passes neither way: %s\n", spec)
	}
	for _, spec := range c.first.differing() {
		fmt.Fprintf(w, "differed: %s\n    first: %s\n    again: %s\n", spec, c.first.describe(spec), c.second.describe(spec))
	}
	total := func(title string, r round) {
		fmt.Fprintf(w, "%s: %d of %d passed directly, %d of %d through the proxy\n",
			title, r.direct.passes(), len(r.direct), r.proxied.passes(), len(r.proxied))
	}
	total("first round", c.first)
	total("in the end", c.final())
}
