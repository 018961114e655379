//go:build slow

package fleet

import (
	"regexp"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
	"github.com/cri-ledger/cri-ledger/integration/release"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

const (
	// crane takes a registry on the loopback for one without TLS. The workers reach it at the control plane's address.
	registryPort = ":5000"
	workDir      = "/var/lib/tmp/work"
	podLabel     = "app.kubernetes.io/name=cri-ledger"
)

// The Prometheus Operator does not run here, but its kinds must be known.
const monitoringKind = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: $1.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: $1, kind: $0}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// fleet is a cluster, and its operator's shell on the control plane.
type fleet struct {
	*node.Cluster
	t       *testing.T
	workers []node.Worker
	// version is that of the files in the operator's working directory.
	version string
}

func newFleet(t *testing.T) *fleet {
	if err := release.BuildBoth(); err != nil {
		t.Fatal(err)
	}
	f := &fleet{Cluster: node.StartCluster(t), t: t, version: release.Old}
	f.Install(programs.Crane, programs.Helm, programs.Prometheus)
	plugin, err := programs.Plugin()
	f.Must(err)
	f.Link(plugin, "kubectl-ledger")
	f.StartDaemon("registry", func() bool { _, err := f.Get("http://127.0.0.1" + registryPort + "/v2/"); return err == nil },
		"crane", "registry", "serve", "--address", registryPort)
	for kind, plural := range map[string]string{"PodMonitor": "podmonitors", "PrometheusRule": "prometheusrules"} {
		f.Run("sh", "-c", "kubectl create -f - <<END\n"+monitoringKind+"END", kind, plural)
	}
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := f.try("kubectl get nodes,pods -A -o wide | grep -v Completed; kubectl -n kube-system logs --prefix --tail 30 -l " + podLabel)
			t.Log(out)
		}
	})
	return f
}

func (f *fleet) addWorker() node.Worker {
	f.t.Helper()
	w := f.AddWorker(node.IP + registryPort)
	f.workers = append(f.workers, w)
	return w
}

func (f *fleet) try(script string) (string, error) {
	const enter = `exec 2>&1; mkdir -p "$0"; cd "$0"; rm -f cri-ledger*; ln -s "$1"/cri-ledger* .; IMAGE=$2` + "\n"
	return f.Try("bash", "-ec", enter+script, workDir, release.Dir(f.version), "127.0.0.1"+registryPort+"/cri-ledger:"+f.version)
}

func (f *fleet) run(script string) string {
	f.t.Helper()
	out, err := f.try(script)
	if err != nil {
		f.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

func (f *fleet) commands(page, heading string) string {
	f.t.Helper()
	script, err := release.Commands(page, heading)
	f.Must(err)
	return script
}

// follow runs the commands of a section of the manual.
func (f *fleet) follow(heading string) string {
	f.t.Helper()
	began := time.Now()
	out := f.run(f.commands("docs/fleet.md", heading))
	f.t.Logf("%s, in %s:\n%s", heading, time.Since(began).Round(time.Second), out)
	return out
}

func (f *fleet) pushImage() { f.run(f.commands("docs/install.md", "Push the image")) }

func (f *fleet) awaitRollout(nodes string) {
	f.t.Helper()
	f.run("kubectl -n kube-system wait daemonset/cri-ledger --timeout 4m --for jsonpath={.status.numberAvailable}=" + nodes)
}

// awaitLogLine returns the pod of the DaemonSet that has logged these words.
func (f *fleet) awaitLogLine(words string) (pod string) {
	f.t.Helper()
	line := regexp.MustCompile(`(?m)^\[pod/([^/]+)/.*` + regexp.QuoteMeta(words))
	f.Await("a pod to log "+words, func() bool {
		log, _ := f.try("kubectl -n kube-system logs --prefix --tail -1 -l " + podLabel) // a pod may have yet to start
		if match := line.FindStringSubmatch(log); match != nil {
			pod = match[1]
		}
		return pod != ""
	})
	return pod
}

// everyNode checks what a command prints on each worker itself.
func (f *fleet) everyNode(script string, parts ...string) {
	f.t.Helper()
	for _, w := range f.workers {
		check.Contains(f.t, w.Name+":\n"+w.Run("sh", "-ec", script), parts...)
	}
}
