package values

import (
	"strings"
	"testing"
)

func TestOwnerMatches(t *testing.T) {
	for pattern, want := range map[string]bool{
		"": true, "Job/backup-7": true, "jobs/backup-7": true, "job.batch/backup-7": true, "backup-7": true, "backup-*": true, "Job/*": true,
		"backup": false, "DaemonSet/backup-7": false, "Job/backup-70": false,
	} {
		owner, err := ParseOwner(pattern)
		if got := owner.Matches("Job/backup-7"); err != nil || got != want {
			t.Errorf("%q: got %v, %v", pattern, got, err)
		}
		if got := owner.Matches(""); got != (pattern == "") {
			t.Errorf("%q for a pod with no owner: got %v", pattern, got)
		}
	}
}

func TestAnOwnerThatCouldMatchNothingIsAnError(t *testing.T) {
	for pattern, want := range map[string]string{
		"Job/": "not KIND/NAME", "batch/Job/a": "not KIND/NAME", "[": "not KIND/NAME", "cronjob/backup": "'Job/backup-*'", "Deployment/web": "'ReplicaSet/web-*'",
	} {
		if _, err := ParseOwner(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", pattern, err, want)
		}
	}
}
