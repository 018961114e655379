// Package release gives tests what an operator has: the files that make dist builds, and the commands of the manual.
package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// The versions that the checkout is built as.
const (
	Old = "v1.0.0-rc1"
	New = "v1.0.0"
)

var checkout = sync.OnceValues(programs.Checkout)

// Dir has the files of a version, once that is built.
func Dir(version string) string {
	root, _ := checkout() // BuildBoth reports a failure
	return filepath.Join(root, "bin", "test", "releases", version)
}

// BuildBoth builds Old and New, once in each process.
func BuildBoth() error { return buildBoth() }

var buildBoth = sync.OnceValue(func() error {
	root, err := checkout()
	for _, version := range []string{Old, New} {
		if err == nil {
			err = Build(root, version)
		}
	}
	return err
})

// Build runs a source tree's own script.
func Build(source, version string) error {
	cmd := exec.Command("packaging/dist", version, Dir(version), runtime.GOARCH)
	cmd.Dir = source
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// Commands returns the shell commands under a heading of a page, such as docs/install.md.
func Commands(page, heading string) (string, error) {
	root, _ := checkout()
	text, err := os.ReadFile(filepath.Join(root, page))
	if err != nil {
		return "", err
	}
	var script strings.Builder
	under := ""
	for _, match := range regexp.MustCompile("(?ms)^#+ ([^\n]*)|^```sh\n(.*?)^```").FindAllStringSubmatch(string(text), -1) {
		if match[1] != "" {
			under = match[1]
		} else if under == heading {
			script.WriteString(strings.ReplaceAll(match[2], "amd64", runtime.GOARCH))
		}
	}
	if script.Len() == 0 {
		return "", fmt.Errorf("%s has no commands under %q", page, heading)
	}
	return script.String(), nil
}
