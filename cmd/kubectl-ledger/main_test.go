package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/fakefleet"
)

// rig is a fleet whose nodes answer from a table, and keep what they were asked.
type rig struct {
	fakefleet.Fleet
	t *testing.T
	// results is by "NODE COMMAND", or else by "NODE".
	results map[string]fakefleet.Result

	mu    sync.Mutex
	asked []string
}

// newRig has the label pool=NAME on each node.
func newRig(t *testing.T, results map[string]fakefleet.Result, nodes ...string) *rig {
	r := &rig{t: t, results: results}
	for _, node := range nodes {
		r.Add(node, map[string]string{"pool": node})
	}
	r.Exec = func(node string, command []string) fakefleet.Result {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.asked = append(r.asked, node+": "+strings.Join(command, " "))
		if result, has := r.results[node+" "+command[1]]; has {
			return result
		}
		return r.results[node]
	}
	return r
}

func prints(stdout string) fakefleet.Result { return fakefleet.Result{Stdout: stdout} }

// run checks the exit code.
func (r *rig) run(code int, line string) (stdout, stderr string) {
	r.t.Helper()
	kubeconfig := filepath.Join(r.t.TempDir(), "kubeconfig")
	r.t.Setenv("KUBECONFIG", kubeconfig)
	r.t.Setenv("KUBERNETES_SERVICE_HOST", "")
	stop, err := r.Serve(kubeconfig)
	if err != nil {
		r.t.Fatal(err)
	}
	defer stop()
	r.asked = nil
	var out, errOut strings.Builder
	if got := cmdline.Run(r.t.Context(), newApp(), strings.Fields(line), &out, &errOut); got != code {
		r.t.Fatalf("%s: exit code %d, want %d\n%s%s", line, got, code, &out, &errOut)
	}
	// Whether there is progress to show depends on the machine.
	return out.String(), regexp.MustCompile(`(?m)^cri-ledger: waiting for .*\n`).ReplaceAllString(errOut.String(), "")
}

func (r *rig) wasAsked(want ...string) {
	r.t.Helper()
	same(r.t, strings.Join(slices.Sorted(slices.Values(r.asked)), "\n"), strings.Join(want, "\n"))
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), got); diff != "" {
		t.Error(diff)
	}
}

func TestBadUsageAsksNoNode(t *testing.T) {
	r := newRig(t, nil, "a")
	for line, want := range map[string]string{
		"pod":                           `the nearest is "pods"`,
		"pods --nod a":                  "the nearest is --node; see kubectl ledger pods --help",
		"pods --since yesterday":        `--since: "yesterday" is not a duration`,
		"pods --owner cronjob/backup":   "try 'Job/backup-*'",
		"pods -l =":                     "--selector: ",
		"pods -l pool=b":                `no node has the labels "pool=b"`,
		"pods -l pool=a --node a":       "cannot be used together",
		"pods --parallel 0":             `--parallel: "0" is not above zero`,
		"pods --request-timeout 0":      "is not above zero",
		"--context other pods":          `context "other" does not exist`,
		"pods --kubeconfig no-such-one": "no-such-one",
		"inspect":                       "takes one POD",
		"wait":                          "either one POD or --all",
		"wait web --owner web":          "--owner needs --all",
	} {
		_, stderr := r.run(1, line)
		check.Contains(t, stderr, want)
		r.wasAsked()
	}
}

func TestTheManualHasEveryCommandAndFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/kubectl.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range newApp().VisibleCommands() {
		stdout, _ := newRig(t, nil).run(0, command.Name+" --help")
		check.Contains(t, stdout, "Examples:", "kubectl ledger "+command.Name)
		check.Contains(t, string(manual), "`"+command.Name)
		for _, flag := range command.VisibleFlags() {
			check.Contains(t, string(manual), "`--"+flag.Names()[0])
		}
	}
}
