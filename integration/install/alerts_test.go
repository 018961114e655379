package install

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

const alertsFile = "packaging/prometheus/alerts.yaml"

func TestAlertRulesPassPromtool(t *testing.T) {
	dir, err := programs.Prometheus.Dir()
	if err != nil {
		t.Fatal(err)
	}
	for _, args := range []string{"check rules alerts.yaml", "test rules alerts_test.yaml"} {
		cmd := exec.Command(filepath.Join(dir, "promtool"), strings.Fields(args)...)
		cmd.Dir = filepath.Join(checkout, filepath.Dir(alertsFile))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

func TestEveryAlertIsTestedAndExplained(t *testing.T) {
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, alertsFile), -1)
	if len(alerts) == 0 {
		t.Fatal("no alerts found")
	}
	for _, file := range []string{"packaging/prometheus/alerts_test.yaml", "docs/operations.md"} {
		for _, alert := range alerts {
			if !strings.Contains(read(t, file), alert[1]) {
				t.Errorf("%s does not mention %s", file, alert[1])
			}
		}
	}
}
