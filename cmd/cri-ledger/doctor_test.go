package main

import (
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

func TestDoctorFailsOnAFaultOnly(t *testing.T) {
	findings := []doctor.Finding{
		{Level: doctor.OK, Topic: "runtime", Fact: "answers"},
		{Level: doctor.Warning, Topic: "proxy", Fact: "not running", Advice: "start it"},
	}
	var out strings.Builder
	check.Must(t, report(&out, "table", findings))
	same(t, out.String(), `
ok       runtime  answers
warning  proxy    not running
                  -> start it
`)
	out.Reset()
	err := report(&out, "json", append(findings, doctor.Finding{Level: doctor.Fault}))
	if err == nil || err.Error() != "found 1 fault" {
		t.Errorf("with a fault: %v", err)
	}
	check.Contains(t, out.String(), `"faults": 1`, `"level": "fault"`, `"topic": "proxy"`, `"fact": "not running"`, `"advice": "start it"`)
}
