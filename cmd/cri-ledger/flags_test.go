package main

import (
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestFlagsMayStandAnywhere(t *testing.T) {
	proxy := newProxy(t, backup)
	want := succeeds(t, "inspect", "-o", "json", "backup")
	for _, args := range []string{
		"inspect backup -o json",
		"inspect backup -ojson",
		"inspect backup -output json",
		"inspect -o yaml backup --output json",
		"inspect -output=json backup",
		"inspect --output=json -- backup",
		"--endpoint unix://" + proxy.socket + " inspect backup --output json",
	} {
		if got := succeeds(t, strings.Fields(args)...); got != want {
			t.Errorf("%s printed:\n%s\nwant:\n%s", args, got, want)
		}
	}
}

func TestAPodMayBeNamedLikeAFlagOrHelp(t *testing.T) {
	newProxy(t)
	check.Contains(t, fails(t, "inspect", "help"), "no pod help")
	check.Contains(t, fails(t, "inspect", "--", "-h"), "no pod -h")
}
