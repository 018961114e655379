package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseReport(t *testing.T) {
	got, err := parseReport([]byte(`[{"SpecReports": [
		{"LeafNodeType": "BeforeSuite", "State": "passed"},
		{"LeafNodeType": "It", "ContainerHierarchyTexts": ["pods", ""], "LeafNodeText": "start", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "hangs", "State": "timedout"},
		{"LeafNodeType": "It", "LeafNodeText": "unfocused", "State": "skipped"},
		{"LeafNodeType": "It", "LeafNodeText": "twin", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "twin", "State": "failed"},
		{"LeafNodeType": "It", "LeafNodeText": "twin", "State": "passed"}
	]}]`))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(results{"pods start": passed, "hangs": "timedout", "twin": failed}, got); diff != "" {
		t.Error(diff)
	}
}

func TestIncompleteReportIsAnError(t *testing.T) {
	for want, report := range map[string]string{
		"read the report":                "",
		"did not start":                  "[]",
		"Suite Timeout Elapsed":          `[{"SpecialSuiteFailureReasons": ["Suite Timeout Elapsed"]}]`,
		"BeforeSuite failed: no kubelet": `[{"SpecReports": [{"LeafNodeType": "BeforeSuite", "State": "failed", "Failure": {"Message": "no kubelet"}}]}]`,
	} {
		if _, err := parseReport([]byte(report)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
