// Command mutants breaks the product in one place at a time, and fails unless a
// test notices each. Run it from the module's root. It changes no source file.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// mutant is one change, and the tests that must catch it.
type mutant struct {
	name, file string
	// from must be in the file exactly once.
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
	if err := checkUnchanged(chosen); err != nil {
		return err
	}
	missed := 0
	for _, m := range chosen {
		if by, err := m.try(); err != nil {
			missed++
			fmt.Printf("FAIL    %s: %v\n", m.name, err)
		} else {
			fmt.Printf("caught  %s (%s)\n", m.name, by)
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d of %d were not caught", missed, len(chosen))
	}
	fmt.Printf("all %d were caught, in %s\n", len(chosen), time.Since(began).Round(time.Second))
	return nil
}

// checkUnchanged runs the tests on the source as it is. One that fails anyway would seem to catch everything.
func checkUnchanged(chosen []mutant) error {
	passed := map[tests]bool{}
	for _, m := range chosen {
		if passed[m.caughtBy] {
			continue
		}
		failed, err := m.caughtBy.firstFailure()
		if err != nil {
			return err
		}
		if failed != "" {
			return fmt.Errorf("%s fails with no mutant", failed)
		}
		passed[m.caughtBy] = true
	}
	return nil
}

// try returns the name of the test that caught the mutant.
func (m mutant) try() (string, error) {
	source, err := os.ReadFile(m.file)
	if err != nil {
		return "", err
	}
	if n := bytes.Count(source, []byte(m.from)); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, and not once", m.file, m.from, n)
	}
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	changed, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	replace, _ := json.Marshal(map[string]map[string]string{"Replace": {m.file: changed}}) // strings always encode
	source = bytes.Replace(source, []byte(m.from), []byte(m.to), 1)
	if err := errors.Join(os.WriteFile(changed, source, 0o600), os.WriteFile(overlay, replace, 0o600)); err != nil {
		return "", err
	}
	failed, err := m.caughtBy.firstFailure("-overlay", overlay)
	if err == nil && failed == "" {
		err = fmt.Errorf("it survives go test %s -run '%s'", m.caughtBy.pkg, m.caughtBy.run)
	}
	return failed, err
}

var failure = regexp.MustCompile(`(?m)^\s*--- FAIL: (\S+)`)

// firstFailure names the test that failed, or is empty if all passed. A build
// that fails, or a run that ends with no test's verdict, is an error.
func (t tests) firstFailure(flags ...string) (string, error) {
	args := slices.Concat([]string{"test", "-vet=off", "-failfast", "-timeout=5m", "-run", t.run}, flags, []string{t.pkg})
	output, err := exec.Command("go", args...).CombinedOutput()
	if err == nil {
		return "", nil
	}
	if names := failure.FindAllSubmatch(output, -1); names != nil {
		return string(names[len(names)-1][1]), nil // a subtest follows its parent
	}
	return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
}
