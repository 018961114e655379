// Command mutants breaks the product in one place at a time, and fails unless a
// test notices each. Run it from the module's root. It changes no source file.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// mutant is one change, and the tests that must catch it.
type mutant struct {
	name, file string
	// from must be in the file exactly once, in the body of a function.
	from, to string
	caughtBy tests
}

// tests is a package, and a pattern for go test -run.
type tests struct{ pkg, run string }

func main() {
	pattern := flag.String("run", "", "try only the mutants whose names match this regular expression")
	flag.Parse()
	if err := run(*pattern); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(pattern string) error {
	match, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return !match.MatchString(m.name) })
	if len(chosen) == 0 {
		return fmt.Errorf("no name matches %q", pattern)
	}
	began := time.Now()
	sources, err := weave(chosen)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := binaries(dir)
	if err := b.build(sources, chosen); err != nil {
		return err
	}
	if err := b.checkUnchanged(chosen); err != nil {
		return err
	}
	if missed := b.try(chosen); missed > 0 {
		return fmt.Errorf("%d of %d were not caught", missed, len(chosen))
	}
	fmt.Printf("all %d were caught, in %s\n", len(chosen), time.Since(began).Round(time.Second))
	return nil
}

// binaries is a folder with each package's tests, built with all the mutants in them.
type binaries string

func (b binaries) build(sources map[string][]byte, chosen []mutant) error {
	overlay, err := writeOverlay(string(b), sources)
	if err != nil {
		return err
	}
	args := []string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-o", string(b) + "/"}
	for _, m := range chosen {
		if !slices.Contains(args, m.caughtBy.pkg) {
			args = append(args, m.caughtBy.pkg)
		}
	}
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("build the tests: %w\n%s", err, output)
	}
	return nil
}

// inParallel does one for each core at a time, and returns the first error.
func inParallel(chosen []mutant, do func(mutant) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, m := range chosen {
		group.Go(func() error { return do(m) })
	}
	return group.Wait()
}

// checkUnchanged runs the tests with no mutant switched on. One that fails anyway would seem to catch everything.
func (b binaries) checkUnchanged(chosen []mutant) error {
	var distinct []mutant
	for _, m := range chosen {
		if !slices.ContainsFunc(distinct, func(d mutant) bool { return d.caughtBy == m.caughtBy }) {
			distinct = append(distinct, m)
		}
	}
	return inParallel(distinct, func(m mutant) error {
		failed, err := b.firstFailure(m.caughtBy, "")
		if failed != "" {
			return fmt.Errorf("%s fails with no mutant", failed)
		}
		return err
	})
}

// try prints each mutant's fate, and returns how many were not caught.
func (b binaries) try(chosen []mutant) int32 {
	var missed atomic.Int32
	_ = inParallel(chosen, func(m mutant) error {
		began := time.Now()
		by, err := b.firstFailure(m.caughtBy, m.name)
		if by == "" {
			missed.Add(1)
			fmt.Printf("FAIL    %s: %v\n", m.name, cmp.Or(err, fmt.Errorf("it survives the tests of %s with %q", m.caughtBy.pkg, m.caughtBy.flags())))
		} else {
			fmt.Printf("caught  %s (%s, %.1fs)\n", m.name, by, time.Since(began).Seconds())
		}
		return nil
	})
	return missed.Load()
}

var failure = regexp.MustCompile(`(?m)^\s*--- FAIL: (\S+)`)

// firstFailure names the test that failed with this mutant switched on, or is
// empty if all passed. A run that ends with no test's verdict is an error.
func (b binaries) firstFailure(t tests, name string) (string, error) {
	cmd := exec.Command(filepath.Join(string(b), filepath.Base(t.pkg)+".test"), append(t.flags(), "-test.failfast", "-test.timeout=5m")...)
	cmd.Dir, cmd.Env = t.pkg, append(os.Environ(), switchVariable+"="+name)
	output, err := cmd.CombinedOutput()
	if err == nil {
		return "", nil
	}
	if names := failure.FindAllSubmatch(output, -1); names != nil {
		return string(names[len(names)-1][1]), nil // a subtest follows its parent
	}
	return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, output)
}
