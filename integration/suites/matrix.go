package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// A cell is a kubelet and a runtime, named as KUBELET+CONTAINERD or KUBELET+crio.
type cell struct {
	kubelet, runtime programs.Tool
	env              []string
}

func parseCell(name string) (cell, error) {
	kubelet, runtime, _ := strings.Cut(name, "+")
	if kubelet == "" || runtime == "" {
		return cell{}, fmt.Errorf("%q is not a cell such as 1.37+1.7 or 1.37+crio", name)
	}
	c := cell{programs.Kubelet(kubelet), programs.Containerd(runtime), []string{"KUBELET_VERSION=" + kubelet}}
	if runtime == "crio" {
		c.runtime, c.env = node.CRIO, append(c.env, "RUNTIME=crio")
	} else {
		c.env = append(c.env, "RUNTIME=containerd", "CONTAINERD_VERSION="+runtime)
	}
	return c, nil
}

// runMatrix runs the real-node tests in each cell, and prints a table. With no
// names it takes cells that have every supported version between them.
func runMatrix(names []string) error {
	var notes string
	if len(names) == 0 {
		names = []string{"1.34+2.4", "1.37+1.6", "1.34+1.7"}
		if _, err := exec.LookPath("crio"); err == nil {
			names = append(names, "1.37+crio")
		} else {
			notes = "CRI-O was not tried: crio is not on PATH\n"
		}
	}
	var rows strings.Builder
	var faults []error
	for _, name := range names {
		c, err := parseCell(name)
		if err != nil {
			return err
		}
		log.Printf("cell %s", name)
		row, err := c.run()
		verdict := "ok"
		if err != nil {
			verdict, faults = "FAILED", append(faults, fmt.Errorf("%s: %w", name, err))
		}
		fmt.Fprintf(&rows, "%s\t%s\t%s\n", name, verdict, row)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nCELL\tRESULT\tKUBELET\tRUNTIME\tPASSED\tFAILED\tSKIPPED\tTIME\n", rows.String(), notes)
	return errors.Join(append(faults, table.Flush())...)
}

// run returns the cell's columns of the table. $ARGS holds more arguments for go test.
func (c cell) run() (string, error) {
	kubelet, kubeletErr := versionOf(c.kubelet)
	runtime, runtimeErr := versionOf(c.runtime)
	if err := errors.Join(kubeletErr, runtimeErr); err != nil {
		return "", err
	}
	cmd := exec.Command("sh", "-c", "exec go test -C integration -count=1 -json -timeout 1h -parallel ${NODES:-3} "+os.Getenv("ARGS"))
	cmd.Env, cmd.Stderr = append(os.Environ(), c.env...), os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	t, err := tallyTests(events, os.Stdout)
	row := fmt.Sprintf("%s\t%s %s\t%d\t%d\t%d\t%s", kubelet, c.runtime.Programs[0], runtime,
		len(t["pass"]), len(t["fail"]), len(t["skip"]), time.Since(start).Round(time.Second))
	return row, errors.Join(err, events.Close(), cmd.Wait(), t.judge())
}

func versionOf(tool programs.Tool) (string, error) {
	dir, err := tool.Dir()
	if err != nil {
		return "", err
	}
	out, err := exec.Command(filepath.Join(dir, tool.Programs[0]), "--version").Output()
	return string(regexp.MustCompile(`\d+\.\d+\.\d+`).Find(out)), err
}

// A tally lists tests under how they ended: pass, fail or skip. A test with subtests counts as those.
type tally map[string][]string

// tallyTests reads the events of go test -json, and copies the tests' output to w.
func tallyTests(events io.Reader, w io.Writer) (tally, error) {
	t, isParent, hasFailedChild := tally{}, map[string]bool{}, map[string]bool{}
	for decoder := json.NewDecoder(events); decoder.More(); {
		var e struct{ Action, Test, Output string }
		if err := decoder.Decode(&e); err != nil {
			return t, fmt.Errorf("read go test's output: %w", err)
		}
		fmt.Fprint(w, e.Output)
		if e.Test == "" || e.Action != "pass" && e.Action != "fail" && e.Action != "skip" {
			continue
		}
		if !isParent[e.Test] || e.Action == "fail" && !hasFailedChild[e.Test] {
			t[e.Action] = append(t[e.Action], e.Test)
		}
		parent := filepath.Dir(e.Test)
		isParent[parent] = true
		hasFailedChild[parent] = hasFailedChild[parent] || e.Action == "fail"
	}
	return t, nil
}

func (t tally) judge() error {
	if len(t["fail"]) > 0 {
		return fmt.Errorf("failed: %s", strings.Join(t["fail"], ", "))
	}
	if len(t["pass"]) == 0 {
		return errors.New("no test passed")
	}
	return nil
}
