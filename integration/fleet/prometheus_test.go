//go:build slow

package fleet

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const prometheus = "127.0.0.1:9090"

func (f *fleet) decode(into any, kubectlGet ...string) {
	f.t.Helper()
	f.Must(json.Unmarshal([]byte(f.Run(append([]string{"kubectl", "-n", "kube-system", "get"}, kubectlGet...)...)), into))
}

// startPrometheus does the Prometheus Operator's part: it makes a config of the release's PodMonitor and PrometheusRule.
func (f *fleet) startPrometheus() {
	f.t.Helper()
	var monitor struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct {
			Port, Interval string
			Relabelings    []map[string]any
		}
	}
	f.decode(&monitor, "podmonitor/cri-ledger", "-o", "jsonpath={.spec}")
	endpoint := monitor.PodMetricsEndpoints[0]
	for _, rule := range endpoint.Relabelings {
		for theirs, plain := range map[string]string{"sourceLabels": "source_labels", "targetLabel": "target_label"} {
			if value, has := rule[theirs]; has {
				rule[plain] = value
				delete(rule, theirs)
			}
		}
	}
	var pods corev1.PodList
	f.decode(&pods, "pods", "-o", "json", "-l", metav1.FormatLabelSelector(&monitor.Selector))
	var targets []any
	for _, pod := range pods.Items {
		for _, port := range pod.Spec.Containers[0].Ports {
			if port.Name == endpoint.Port {
				targets = append(targets, map[string]any{
					"targets": []string{fmt.Sprint(pod.Status.PodIP, ":", port.ContainerPort)},
					"labels":  map[string]string{"__meta_kubernetes_pod_node_name": pod.Spec.NodeName, "pod": pod.Name},
				})
			}
		}
	}
	f.WriteFile(workDir+"/rules.json", f.Run("kubectl", "-n", "kube-system", "get", "prometheusrule/cri-ledger", "-o", "jsonpath={.spec}"))
	f.WriteYAML(workDir+"/prometheus.yaml", map[string]any{
		"global":         map[string]any{"scrape_interval": endpoint.Interval, "evaluation_interval": endpoint.Interval},
		"rule_files":     []string{"rules.json"},
		"scrape_configs": []any{map[string]any{"job_name": "podMonitor", "static_configs": targets, "relabel_configs": endpoint.Relabelings}},
	})
	f.StartDaemon("prometheus", func() bool { return len(f.query(`up{job="cri-ledger"} == 1`)) == len(f.workers) },
		"prometheus", "--config.file", workDir+"/prometheus.yaml", "--storage.tsdb.path", "/var/lib/prometheus", "--web.listen-address", prometheus)
}

// query returns the labels of each series that has a number.
func (f *fleet) query(expression string) (series []map[string]string) {
	var reply struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any
			}
		}
	}
	if text, err := f.Get("http://" + prometheus + "/api/v1/query?query=" + url.QueryEscape(expression)); err == nil {
		f.Must(json.Unmarshal(text, &reply))
	}
	for _, result := range reply.Data.Result {
		if result.Value[1] != "NaN" {
			series = append(series, result.Metric)
		}
	}
	return series
}

func (f *fleet) checkDashboard() {
	f.t.Helper()
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	f.decode(&dashboard, "configmaps", "-l", "grafana_dashboard=1", "-o", `jsonpath={.items[0].data.cri-ledger\.json}`)
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expression := strings.NewReplacer("$node", ".*", "$__rate_interval", "1m").Replace(target.Expr)
			f.Await("data for the panel "+panel.Title, func() bool { return len(f.query(expression)) > 0 })
			queries++
		}
	}
	if f.t.Logf("%d queries of the dashboard return data", queries); queries == 0 {
		f.t.Error("the dashboard has no query")
	}
}
