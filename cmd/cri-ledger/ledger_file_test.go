package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
	"github.com/cri-ledger/cri-ledger/state"
)

// writeLedger leaves a ledger file and no proxy. Each pod is named as its UID, and has taken its steps.
func writeLedger(t *testing.T, pods map[string][]state.Input) (path string) {
	dir := filepath.Join(sandbox(t), "state-dir")
	ledger, err := store.Open(dir, "machine", state.Policy{Retention: time.Hour}, zap.NewNop())
	check.Must(t, err)
	for uid, steps := range pods {
		check.Must(t, ledger.Track(uid))
		sandbox := state.Adopted{
			Status: state.Status{Kind: state.Sandbox, ID: "s-" + uid, State: state.Running},
			Pod:    &state.Identity{UID: uid, Namespace: "batch", Name: uid, Origin: state.FromAPI},
		}
		for _, in := range append([]state.Input{sandbox}, steps...) {
			ledger.Step(uid, func() state.Observation { return state.Observation{} }, in)
		}
	}
	check.Must(t, ledger.Close())
	return filepath.Join(dir, ledgerfile.Name)
}

func TestADamagedFileShowsItsGoodPods(t *testing.T) {
	path := writeLedger(t, map[string][]state.Input{"good": nil, "spoilt": nil})
	if stderr := start(t, "pods").wantExit(t, 0).stderr.String(); strings.Contains(stderr, "good records") {
		t.Errorf("a sound file got the notice: %s", stderr)
	}
	file, err := os.ReadFile(path)
	check.Must(t, err)
	check.Must(t, os.WriteFile(path, bytes.ReplaceAll(file, []byte("s-spoilt"), []byte("x-spoilt")), 0o600))

	const damage = "the record of pod spoilt fails its checksum"
	pods := start(t, "pods", "-q").wantExit(t, 0)
	same(t, pods.stdout.String(), "good\n")
	check.Contains(t, pods.stderr.String(), "only the good records", path, damage)

	inspect := start(t, "inspect", "good", "-o", "json").wantExit(t, 0)
	check.Contains(t, inspect.stdout.String(), `"uid": "good"`)
	check.Contains(t, inspect.stderr.String(), damage)
	check.Contains(t, start(t, "inspect", "spoilt").wantExit(t, 1).stderr.String(), damage, `no pod "spoilt"`)
}

// The pods are real ones, so that this fails if package state words a hold differently.
func TestTheTableShowsOnlyHoldsThatAreNews(t *testing.T) {
	runs := func(uid string) state.Input {
		return state.Adopted{Status: state.Status{Kind: state.Container, ID: "c-" + uid, SandboxID: "s-" + uid, Name: "main", State: state.Running}}
	}
	writeLedger(t, map[string][]state.Input{
		"pending": nil,
		"running": {runs("running")},
		"lost":    {runs("lost"), state.NotFound{ID: "c-lost"}},
		"sealed":  {runs("sealed"), state.Seal{Force: true}},
	})
	for name, want := range map[string]string{
		"pending": "-",
		"running": "-",
		"lost":    "the runtime has lost container main, which may still run",
		"sealed":  "container main still runs; still running: main",
	} {
		for _, format := range []string{"table", "wide"} {
			if got := succeeds(t, "pods", "--name", name, "-o", format); !strings.HasSuffix(got, "  "+want+"\n") {
				t.Errorf("want DETAILS to be %q:\n%s", want, got)
			}
		}
	}
	check.Contains(t, succeeds(t, "pods", "--name", "running", "-o", "json"), "everything: a container runs")
	check.Contains(t, succeeds(t, "inspect", "sealed"), "Not cleaned up:\n  still running: main")
}
