// Package fleet tests the Helm chart, and its page of the manual.
package fleet

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/cri-ledger/cri-ledger/integration/programs"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

const chart = "../../packaging/helm/cri-ledger"

func render(t *testing.T, values string) (string, error) {
	t.Helper()
	dir, err := programs.Helm.Dir()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(filepath.Join(dir, "helm"), "template", "cri-ledger", chart, "--set=image=image", "--values=-")
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestTheChartMakesOnlyWhatItsValuesNeed(t *testing.T) {
	for values, want := range map[string]string{
		"mode: off":                          "DaemonSet",
		"{mode: observe, startupTaint: a/b}": "ServiceAccount ClusterRole ClusterRoleBinding DaemonSet ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
		"{mode: enforce, podMonitor: {enabled: true}, prometheusRule: {enabled: true}, dashboard: {enabled: true}}": "ConfigMap DaemonSet PodMonitor PrometheusRule",
	} {
		out, err := render(t, values)
		var kinds []string
		for _, match := range regexp.MustCompile(`(?m)^kind: (\w+)`).FindAllStringSubmatch(out, -1) {
			kinds = append(kinds, match[1])
		}
		if err != nil || strings.Join(kinds, " ") != want {
			t.Errorf("%s: %v, want %s:\n%s", values, err, want, out)
		}
		if hasToken := !strings.Contains(out, "automountServiceAccountToken: false"); hasToken != strings.Contains(values, "startupTaint") {
			t.Errorf("%s: only the startup taint needs a token:\n%s", values, out)
		}
	}
}

func TestTheChartPassesSettingsAsTheyAre(t *testing.T) {
	out, err := render(t, `{mode: off, settings: {keep-logs-total: 268435456, pod-events: false, state-dir: '/a b/$(MODE)"'}}`)
	if err != nil {
		t.Fatal(err, out)
	}
	check.Contains(t, out, `value: "off"`, `"--keep-logs-total=268435456"`, `"--pod-events=false"`, `"--state-dir=/a b/$$(MODE)\""`)
}

func TestTheChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"{}":                            "set mode to off, observe or enforce",
		"mode: loud":                    "mode",
		"{mode: off, nodeSelecter: {}}": "nodeSelecter",
		"{mode: off, rollout: {minReadySeconds: 5}}": "minReadySeconds",
		"{mode: off, prefix: opt}":                   "prefix",
		"{mode: off, settings: {mode: enforce}}":     "settings.mode is the chart's to set",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: want an error with %q:\n%s", values, want, out)
		}
	}
}

func TestTheManualHasEveryValue(t *testing.T) {
	var values map[string]any
	text, valuesErr := os.ReadFile(chart + "/values.yaml")
	manual, manualErr := os.ReadFile("../../docs/fleet.md")
	if err := yaml.Unmarshal(text, &values); err != nil || valuesErr != nil || manualErr != nil {
		t.Fatal(err, valuesErr, manualErr)
	}
	for key := range values {
		if !regexp.MustCompile("(?m)^\\|.*`" + key + "[`.]").Match(manual) {
			t.Errorf("the table of values lacks %s", key)
		}
	}
}
