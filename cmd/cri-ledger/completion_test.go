package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestComplete(t *testing.T) {
	newProxy(t, backup, stuck, web)
	for line, want := range map[string]string{
		"se":              "serve\nseal\n",
		"_":               "",
		"nothing ":        "",
		"forget web --":   "--force\n--endpoint\n--state-dir\n--config\n",
		"pods -o ":        "table\nwide\njson\nyaml\n",
		"serve --mode o":  "observe\n",
		"serve --config ": "",
		"inspect ":        "backup\nstuck\nweb\n",
		"wait batch/s":    "batch/stuck\n",
		"completion z":    "zsh\n",
	} {
		if got := succeeds(t, strings.Split(completeName+" "+line, " ")...); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestBashScriptPassesTheWordsUpToTheCursor(t *testing.T) {
	out, err := exec.Command("bash", "-ec", succeeds(t, "completion", "bash")+`
		cri-ledger() { printf '[%s]\n' "$@"; }
		COMP_WORDS=(cri-ledger pods -o "" later) COMP_CWORD=3
		_cri_ledger cri-ledger
		echo "${COMPREPLY[@]}"`).CombinedOutput()
	must(t, err)
	same(t, string(out), "[__complete] [pods] [-o] []\n")
}
