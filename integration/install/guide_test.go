package install

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

// runPods starts pods of each kind. The check that it returns fails if any was disturbed, or the node was not Ready throughout.
func (h *host) runPods() (undisturbed func()) {
	t := h.t
	h.Create(node.NewPod("server", corev1.RestartPolicyAlways, "sleep 1000"), node.NewPod("job", corev1.RestartPolicyNever, "true"))
	h.AddStatic(node.NewPod("static", corev1.RestartPolicyAlways, "sleep 1000"))
	h.AwaitPhase(corev1.PodRunning, "server", "static")
	h.AwaitPhase(corev1.PodSucceeded, "job")
	ready, containers := h.readiness(), h.containers()
	return func() {
		t.Helper()
		h.Create(node.NewPod("after", corev1.RestartPolicyNever, "true"))
		h.AwaitPhase(corev1.PodSucceeded, "after")
		same(t, "the containers", h.containers(), containers)
		same(t, "runs", h.runs("server", "job", "static"), "1 1 1")
		if now := h.readiness(); now.Status != corev1.ConditionTrue || !now.LastTransitionTime.Equal(&ready.LastTransitionTime) {
			t.Errorf("the node did not stay Ready: %+v, and before %+v", now, ready)
		}
	}
}

func TestGuideOnAKubeadmWorkerRestartsNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, kubeadm)
	undisturbed, files := h.runPods(), h.kubeletFiles()

	check.Contains(t, h.follow("Install"), "+ kubeconfig: /etc/kubernetes/kubelet.conf", "+ mode: observe", "edit "+ownDropIn, "nothing was changed")
	same(t, "the proxy after a dry run", h.property("cri-ledger", "ActiveState"), "inactive")
	same(t, "the kubelet's files after a dry run", h.kubeletFiles(), files)
	h.Run("ls", "/usr/share/doc/cri-ledger/install.md", "/usr/share/doc/cri-ledger/LICENSE", "/usr/share/cri-ledger/alerts.yaml")
	check.Contains(t, h.Run("bash", "-c", `. /usr/share/bash-completion/completions/cri-ledger
		complete -p cri-ledger; cri-ledger __complete doc`), "__start_cri-ledger", "doctor")
	check.Contains(t, h.doctor(), "not running", "goes straight to", "driver systemd", "set kubeconfig: /etc/kubernetes/kubelet.conf")

	check.Contains(t, h.follow("Enable"), "runs in observe mode", "goes through the proxy", "api-server is synced")
	check.Contains(t, h.Run("cat", "/proc/"+h.property("kubelet", "MainPID")+"/cmdline"), "--max-pods=50", h.ProxySocket())
	check.Contains(t, h.follow("See what it would save"), "0 second runs", "static-testnode")
	enabled := h.property("kubelet", "MainPID")
	check.Contains(t, h.follow("Enforce"), oldVersion+" runs in enforce mode")
	check.Contains(t, h.Run("cri-ledger", "enable"), "already done", "enforce mode")
	same(t, "the kubelet's process after a change of mode", h.property("kubelet", "MainPID"), enabled)

	kubelet, socket := h.property("kubelet", "MainPID"), h.Run("stat", "--dereference", "--format=%i %a %U", h.ProxySocket())
	h.version = newVersion
	check.Contains(t, h.follow("Upgrade"), newVersion+" runs in enforce mode", "goes through the proxy")
	same(t, "the kubelet's process after an upgrade", h.property("kubelet", "MainPID"), kubelet)
	same(t, "the socket after an upgrade", h.Run("stat", "--dereference", "--format=%i", h.ProxySocket())+" 600 root", socket)
	check.Contains(t, h.Run("cri-ledger", "inspect", "job"), "Succeeded", "api-server")

	h.refusesRemoval(ownDropIn)
	check.Contains(t, h.follow("Roll back"), "no finished pod loses its protection")
	same(t, "the kubelet's files", h.kubeletFiles(), files)
	h.follow("Remove")
	h.Run("dpkg", "--purge", "cri-ledger")
	if !h.Exists(node.StateDir+"/ledger.db") || h.Exists(h.ProxySocket()) || h.Exists("/usr/bin/cri-ledger") {
		t.Error("a purge should leave the ledger, and neither the socket nor the program")
	}
	undisturbed()
}

func TestGuideOnAStandaloneNodeObservesThenProtects(t *testing.T) {
	t.Parallel()
	h := newHost(t, standalone)
	files := h.kubeletFiles()
	h.follow("Install")
	h.Run("systemctl", "start", "cri-ledger")
	if out, err := h.try("cri-ledger doctor -o json"); err == nil || !strings.Contains(out, "not protected") || !strings.Contains(out, `"faults": 1`) {
		t.Errorf("doctor should have one fault for a kubelet that bypasses the proxy:\n%s", out)
	}
	h.follow("Enable")

	observed := h.finishPruneAndRestart("observed")
	h.AwaitRuns(2, observed...)
	metrics, err := h.Get("http://127.0.0.1:9464/metrics")
	h.Must(err)
	check.Contains(t, string(metrics), `cri_ledger_decisions_total{decision="refused"} 3`+"\n")
	if !regexp.MustCompile(`decisions_total{decision="lost"} [1-9]`).Match(metrics) {
		t.Errorf("no lost evidence is counted:\n%s", metrics)
	}
	check.Contains(t, string(metrics), `cri_ledger_incidents_total{kind="second_run",outcome="happened"} 3`+"\n", "cri_ledger_kubelet_bypassing 0\n")
	manualKnowsMetrics(t, string(metrics))

	h.follow("Enforce")
	protected := h.finishPruneAndRestart("protected")
	same(t, "runs in enforce mode", h.runs(protected...), "1 1 1")
	check.Contains(t, h.follow("See what it would save"), "Prevented:  3 second runs", "Happened:   3 second runs")

	for _, command := range []string{"pods", "doctor"} {
		out, _ := h.try("setpriv --reuid=65534 --regid=65534 --clear-groups cri-ledger " + command)
		check.Contains(t, out, "no permission to use /run/cri-ledger/cri-ledger.sock", "as root")
	}
	h.Run("systemctl", "stop", "cri-ledger.socket")
	out, err := h.try("cri-ledger pods; cri-ledger inspect protected-bad-testnode -o json")
	h.Must(err)
	check.Contains(t, out, "read the ledger file in "+node.StateDir, "protected-good", `"exitCode": 3`, `"lost": true`)
	h.Run("sh", "-ec", "systemctl start cri-ledger; cri-ledger doctor")

	// Edited back but not restarted, the kubelet still needs the proxy.
	pointed, dropIn := h.ReadFile(kubeletConfig), h.ReadFile(ownDropIn)
	h.Run("rm", ownDropIn)
	h.WriteFile(kubeletConfig, strings.ReplaceAll(pointed, h.ProxySocket(), h.RuntimeSocket()))
	h.refusesRemoval("a kubelet is calling the proxy")
	h.WriteFile(kubeletConfig, pointed)
	h.WriteFile(ownDropIn, dropIn)
	check.Contains(t, h.follow("Roll back"), "lose their protection", "protected-good-testnode", "may run again at once")
	same(t, "the kubelet's files", h.kubeletFiles(), files)
	h.AwaitRuns(2, protected...)

	h.Run("systemctl", "start", "cri-ledger")
	h.Await("the bypass to show", func() bool { return h.Metric("127.0.0.1:9464", "cri_ledger_kubelet_bypassing") == 1 })
	h.follow("Remove")
	h.AddStatic(node.NewPod("after", corev1.RestartPolicyNever, "true"))
	h.AwaitPhase(corev1.PodSucceeded, "after")
}

// finishPruneAndRestart has three static pods finish and lose their records,
// then restarts the kubelet and waits until it reports them finished.
func (h *host) finishPruneAndRestart(prefix string) (names []string) {
	h.t.Helper()
	good, bad, retry := prefix+"-good", prefix+"-bad", prefix+"-retry"
	names = []string{good, bad, retry}
	h.AddStatic(
		node.NewPod(good, corev1.RestartPolicyNever, "true"),
		node.NewPod(bad, corev1.RestartPolicyNever, "exit 3"),
		node.NewPod(retry, corev1.RestartPolicyOnFailure, "true"))
	finished := func() {
		h.AwaitPhase(corev1.PodSucceeded, good, retry)
		h.AwaitPhase(corev1.PodFailed, bad)
	}
	finished()
	h.Await("the kubelet to stop the sandboxes", func() bool {
		return !slices.ContainsFunc(h.Direct().Sandboxes(names...), func(s *runtimeapi.PodSandbox) bool { return s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY })
	})
	h.Await("the records to be pruned", func() bool {
		h.Direct().Prune(names...)
		return len(h.Direct().Sandboxes(names...)) == 0
	})
	h.Run("systemctl", "restart", "kubelet")
	finished()
	return names
}

// manualKnowsMetrics compares the names that are served with those in the manual and the alerts.
func manualKnowsMetrics(t *testing.T, metrics string) {
	const whileStuck = "# TYPE cri_ledger_stuck_call_seconds" // TestOneCommandNamesTheTrouble reads it
	names := func(pattern, text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern+`(cri_ledger_\w+)`).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		slices.Sort(names)
		return slices.Compact(names)
	}
	same(t, "the metrics in the manual and the alerts",
		fmt.Sprint(names("", read(t, "docs/reference.md")+read(t, alertsFile))), fmt.Sprint(names("# TYPE ", metrics+whileStuck)))
}

func (h *host) readiness() corev1.NodeCondition {
	if n, err := h.Kube().CoreV1().Nodes().Get(h.t.Context(), node.Name, metav1.GetOptions{}); err == nil {
		for _, condition := range n.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return condition
			}
		}
	}
	return corev1.NodeCondition{}
}

func (h *host) containers() string {
	var states []string
	for _, c := range h.Direct().Containers("server", "job", "static") {
		states = append(states, fmt.Sprint(c.GetId(), " ", c.GetState()))
	}
	slices.Sort(states)
	return strings.Join(states, "\n")
}

func (h *host) runs(containers ...string) string {
	var counts []string
	for _, name := range containers {
		counts = append(counts, fmt.Sprint(h.Runs(name)))
	}
	return strings.Join(counts, " ")
}
