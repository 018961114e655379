package install

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func TestGuideOnAKubeadmNodeRestartsNothing(t *testing.T) {
	h := newHost(t, kubeadm)
	h.Create(node.NewPod("server", corev1.RestartPolicyAlways, "sleep 1000"), node.NewPod("job", corev1.RestartPolicyNever, "true"))
	h.AddStatic(node.NewPod("static", corev1.RestartPolicyAlways, "sleep 1000"))
	h.AwaitPhase(corev1.PodRunning, "server", "static")
	h.AwaitPhase(corev1.PodSucceeded, "job")
	h.Await("the node to be Ready", func() bool { return h.readiness().Status == corev1.ConditionTrue })
	ready, containers, flags := h.readiness(), h.containers(), h.ReadFile("/etc/default/kubelet")

	h.follow("Install")
	same(t, "the proxy after installing", h.property("cri-ledger", "ActiveState"), "inactive")
	h.Run("ls", "/usr/share/doc/cri-ledger/install.md", "/usr/share/doc/cri-ledger/LICENSE", "/usr/share/cri-ledger/alerts.yaml")
	contains(t, h.Run("bash", "-c", `. /usr/share/bash-completion/completions/cri-ledger
		complete -p cri-ledger; cri-ledger __complete doc`), "__start_cri-ledger", "doctor")
	contains(t, h.follow("Check the node"), "not running", "goes straight to", "driver systemd", "set kubeconfig: /etc/kubernetes/kubelet.conf")
	h.follow("Start in observe mode")
	if out, err := h.try("cri-ledger doctor"); err == nil || !strings.Contains(out, "not protected") {
		t.Errorf("doctor passes a kubelet that bypasses the proxy:\n%s", out)
	}
	contains(t, h.follow(kubeadm, "See what it would do"), "observe mode", "goes through the proxy", "api-server is synced", "static-testnode")
	contains(t, h.follow("Enforce"), oldVersion+" runs in enforce mode")

	kubelet, socket := h.property("kubelet", "MainPID"), h.Run("stat", "--dereference", "--format=%i %a %U", h.ProxySocket())
	h.version = newVersion
	contains(t, h.follow("Upgrade"), newVersion+" runs in enforce mode", "goes through the proxy")
	same(t, "the kubelet's process after an upgrade", h.property("kubelet", "MainPID"), kubelet)
	same(t, "the socket after an upgrade", h.Run("stat", "--dereference", "--format=%i", h.ProxySocket())+" 600 root", socket)
	contains(t, h.Run("cri-ledger", "inspect", "job"), "Succeeded", "api-server")

	h.refusesRemoval("/etc/default/kubelet")
	h.follow("Roll back kubeadm", "Remove")
	same(t, "the kubelet's flags", h.ReadFile("/etc/default/kubelet"), flags)
	h.Run("dpkg", "--purge", "cri-ledger")
	if !h.Exists(node.StateDir+"/ledger.db") || h.Exists(h.ProxySocket()) || h.Exists("/usr/bin/cri-ledger") {
		t.Error("a purge should leave the ledger, and neither the socket nor the program")
	}

	h.Create(node.NewPod("after", corev1.RestartPolicyNever, "true"))
	h.AwaitPhase(corev1.PodSucceeded, "after")
	same(t, "the containers", h.containers(), containers)
	same(t, "runs", h.runs("server", "job", "static"), "1 1 1")
	if now := h.readiness(); now.Status != corev1.ConditionTrue || !now.LastTransitionTime.Equal(&ready.LastTransitionTime) {
		t.Errorf("the node did not stay Ready: %+v, and before %+v", now, ready)
	}
}

func TestGuideOnAStandaloneNodeObservesThenProtects(t *testing.T) {
	h := newHost(t, standalone)
	h.follow("Install", "Check the node", "Start in observe mode", standalone, "See what it would do")

	observed := h.finishPruneAndRestart("observed")
	h.AwaitRuns(2, observed...)
	metrics, err := h.Get("http://127.0.0.1:9464/metrics")
	h.Must(err)
	contains(t, string(metrics), `cri_ledger_decisions_total{decision="refused"} 3`+"\n")
	if !regexp.MustCompile(`decisions_total{decision="lost"} [1-9]`).Match(metrics) {
		t.Errorf("no lost evidence is counted:\n%s", metrics)
	}
	manualKnowsMetrics(t, string(metrics))

	h.follow("Enforce")
	protected := h.finishPruneAndRestart("protected")
	same(t, "runs in enforce mode", h.runs(protected...), "1 1 1")

	for _, command := range []string{"pods", "doctor"} {
		out, _ := h.try("setpriv --reuid=65534 --regid=65534 --clear-groups cri-ledger " + command)
		contains(t, out, "no permission to use /run/cri-ledger/cri-ledger.sock", "as root")
	}
	h.Run("systemctl", "stop", "cri-ledger.socket")
	out, err := h.try("cri-ledger pods; cri-ledger inspect protected-bad-testnode -o json")
	h.Must(err)
	contains(t, out, "read the ledger file in "+node.StateDir, "protected-good", `"exitCode": 3`, `"lost": true`)
	h.Run("sh", "-ec", "systemctl start cri-ledger; cri-ledger doctor")

	// Edited back but not restarted, the kubelet still needs the proxy.
	edit, _, _ := strings.Cut(h.guide()["Roll back a standalone kubelet"], "\n")
	h.Run("sh", "-c", edit)
	h.refusesRemoval("a kubelet is calling the proxy")
	h.follow("Roll back a standalone kubelet", "Remove")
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
	names := func(pattern, text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern+`(cri_ledger_\w+)`).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		slices.Sort(names)
		return slices.Compact(names)
	}
	same(t, "the metrics in the manual and the alerts",
		fmt.Sprint(names("", read(t, "docs/operations.md")+read(t, alertsFile))), fmt.Sprint(names("# TYPE ", metrics)))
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
