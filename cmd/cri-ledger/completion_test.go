package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestComplete(t *testing.T) {
	newProxy(t, backup, stuck, web)
	for line, want := range map[string]string{
		"se":              "seal\nserve\n",
		"_":               "",
		"nothing ":        "",
		"forget web --":   "--config\n--endpoint\n--force\n--help\n--state-dir\n",
		"pods -o ":        "table\nwide\njson\nyaml\n",
		"serve --mode o":  "observe\n",
		"serve --config ": "",
		"serve --mode=o":  "--mode=observe\n",
		"inspect ":        "backup\nstuck\nweb\n",
		"wait batch/s":    "batch/stuck\n",
		"completion z":    "zsh\n",
	} {
		if got := succeeds(t, strings.Split("__complete "+line, " ")...); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestEachShellGetsItsScript(t *testing.T) {
	check.Contains(t, succeeds(t, "completion", "zsh"), "#compdef cri-ledger")
	check.Contains(t, succeeds(t, "completion", "fish"), "complete -c cri-ledger")
	out, err := exec.Command("bash", "-ec", succeeds(t, "completion", "bash")+"\ncomplete -p cri-ledger").CombinedOutput()
	check.Must(t, err)
	check.Contains(t, string(out), "-F __start_cri-ledger cri-ledger")
}

func TestBashHandsOverWholeWords(t *testing.T) {
	for line, want := range map[string]string{
		"program wait --endpoint unix:///a ": "<__complete><wait><--endpoint><unix:///a><>\n",
		"program serve --mode=o":             "o>\n",
	} {
		script := succeeds(t, "completion", "bash") + `program() { printf '<%s>' "$@"; }
			COMP_LINE=$1 COMP_POINT=${#1} __start_cri-ledger; echo "${COMPREPLY[@]}"`
		out, err := exec.Command("bash", "-ec", script, "bash", line).CombinedOutput()
		check.Must(t, err)
		same(t, string(out), want)
	}
}
