package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// completions returns what a shell offers for the last word, by the command that the scripts call.
func completions(t *testing.T, words ...string) string {
	var offered strings.Builder
	for line := range strings.Lines(succeeds(t, append([]string{cobra.ShellCompNoDescRequestCmd}, words...)...)) {
		if strings.HasPrefix(line, words[len(words)-1]) && !strings.HasPrefix(line, ":") {
			offered.WriteString(line)
		}
	}
	return offered.String()
}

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
		"inspect ":        "backup\nstuck\nweb\n",
		"wait batch/s":    "batch/stuck\n",
		"completion z":    "zsh\n",
	} {
		if got := completions(t, strings.Split(line, " ")...); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestEachShellGetsItsScript(t *testing.T) {
	contains(t, succeeds(t, "completion", "zsh"), "#compdef cri-ledger")
	contains(t, succeeds(t, "completion", "fish"), "complete -c cri-ledger")
	out, err := exec.Command("bash", "-ec", succeeds(t, "completion", "bash")+"\ncomplete -p cri-ledger").CombinedOutput()
	must(t, err)
	contains(t, string(out), "-F __start_cri-ledger cri-ledger")
}
