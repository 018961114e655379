package shim

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
)

func withMetrics(r *rig) { r.cfg.MetricsAddress = "127.0.0.1:0" }

func (r *rig) get(path string) (code int, body string) {
	reply, err := http.Get("http://" + r.server.metrics.listener.Addr().String() + path)
	check.Must(r.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	check.Must(r.t, err)
	return reply.StatusCode, string(text)
}

func (r *rig) expectMetrics(lines ...string) {
	r.t.Helper()
	_, text := r.get("/metrics")
	for _, want := range lines {
		if !strings.Contains(text, "\ncri_ledger_"+want+"\n") {
			r.t.Errorf("no line %s", want)
		}
	}
}

func TestMetricsCountWhatHappenedUnderFixedLabels(t *testing.T) {
	r := newRig(t, withMetrics)
	r.finished("private", 0)
	r.kubelet.sees()
	r.runtime.Lose()
	r.kubelet.sandboxes()
	r.kubelet.sees()
	_, _ = r.kubelet.tryRun(staticPod("private"))
	_ = r.other.conn.Invoke(t.Context(), "/private.Service/Private", &cri.Raw{}, &cri.Raw{})

	r.expectMetrics(
		`build_info{mode="enforce",version="test"} 1`,
		`calls_total{code="FailedPrecondition",method="RunPodSandbox"} 1`,
		`calls_total{code="Unimplemented",method="other"} 1`,
		`call_duration_seconds_count{method="StartContainer"} 1`,
		`decisions_total{decision="lost"} 2`, `decisions_total{decision="refused"} 1`, `decisions_total{decision="let_through"} 0`,
		`pods{phase="Stopped"} 1`, `tombstones{kind="container"} 1`, `reclaim_backlog 0`, `runtime_up 1`, `store_healthy 1`,
	)
	if _, text := r.get("/metrics"); strings.Contains(strings.ToLower(text), "private") {
		t.Error("a client's words are in the metrics")
	}

	code, _ := r.get("/readyz")
	expect(t, "ready", http.StatusOK, code)
	r.stopRuntime()
	check.Eventually(t, "not ready", func() bool { code, _ := r.get("/readyz"); return code == http.StatusServiceUnavailable })
	code, _ = r.get("/healthz")
	expect(t, "alive", http.StatusOK, code)
}

func TestNoSecretReachesTheLedgerTheLogOrTheMetrics(t *testing.T) {
	const secret = "hunter2"
	r := newRig(t, withMetrics)
	pod := staticPod("visible")
	pod.Annotations["kubectl.kubernetes.io/last-applied-configuration"] = secret
	created, err := r.kubelet.CreateContainer(t.Context(), &runtimeapi.CreateContainerRequest{
		PodSandboxId: r.kubelet.run(pod), SandboxConfig: pod,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: "main"}, Command: []string{secret}, Args: []string{secret},
			Envs:        []*runtimeapi.KeyValue{{Key: secret, Value: []byte(secret)}},
			Annotations: map[string]string{"io.kubernetes.container.preStopHandler": secret},
		},
	})
	check.Must(t, err)
	_, err = r.kubelet.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.GetContainerId()})
	check.Must(t, err)
	_, _ = runtimeapi.NewImageServiceClient(r.kubelet.conn).PullImage(t.Context(), &runtimeapi.PullImageRequest{Auth: &runtimeapi.AuthConfig{Password: secret}})
	r.runtime.Lose()
	r.kubelet.sees()
	_, _ = r.kubelet.tryRun(pod)

	_, kept := r.get("/metrics")
	r.stop()
	for _, line := range r.logs.All() {
		kept += fmt.Sprint(line.Message, line.ContextMap())
	}
	ledger, err := store.Read(r.cfg.StateDir)
	check.Must(t, err)
	var statuses []byte
	for record := range ledger.Pod("visible").Records() {
		statuses = append(statuses, record.Wire...)
	}
	file, err := os.ReadFile(filepath.Join(r.cfg.StateDir, ledgerfile.Name))
	check.Must(t, err)
	if !bytes.Contains(statuses, []byte("visible")) || strings.Contains(kept+string(file)+string(statuses), secret) {
		t.Error("the secret was kept, or the statuses were not")
	}
}

func TestVerboseStatusesTellOfTheLedger(t *testing.T) {
	r := newRig(t)
	sandbox := r.kubelet.run(staticPod("pod"))
	for verbose, want := range map[bool]string{
		false: "",
		true:  `{"mode":"enforce","version":"test"}{"phase":"Pending","reason":"no container has started","source":"runtime"}`,
	} {
		node, err := r.other.Status(t.Context(), &runtimeapi.StatusRequest{Verbose: verbose})
		check.Must(t, err)
		pod, err := r.other.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox, Verbose: verbose})
		check.Must(t, err)
		expect(t, "info", want, node.GetInfo()[infoKey]+pod.GetInfo()[infoKey])
	}
}
