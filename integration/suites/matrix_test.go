package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTallyCountsEachFailureOnce(t *testing.T) {
	var output strings.Builder
	got, err := tallyTests(strings.NewReader(`
		{"Action": "output", "Test": "Plain", "Output": "hello\n"}
		{"Action": "pass", "Test": "Plain"}
		{"Action": "skip", "Test": "Table/a"}
		{"Action": "fail", "Test": "Table/b"}
		{"Action": "fail", "Test": "Table"}
		{"Action": "pass", "Test": "Cleanup/a"}
		{"Action": "fail", "Test": "Cleanup"}
		{"Action": "fail"}`), &output)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(tally{"pass": {"Plain", "Cleanup/a"}, "skip": {"Table/a"}, "fail": {"Table/b", "Cleanup"}}, got); diff != "" {
		t.Error(diff)
	}
	if output.String() != "hello\n" {
		t.Errorf("the output is %q", &output)
	}
	if got.judge() == nil {
		t.Error("a cell with failures passes")
	}
}

func TestCellThatOnlySkipsFails(t *testing.T) {
	if (tally{"skip": {"Plain"}}).judge() == nil {
		t.Error("it passes")
	}
}
