//go:build slow

package install

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/release"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

// A released commit is given a version that sorts before those of the checkout.
const releasedVersion = "v0.9.0"

// byHand is how an operator set up a release that has no enable.
const byHand = `dpkg -i cri-ledger_*.deb
echo 'kubeconfig: /etc/kubernetes/kubelet.conf' >>/etc/cri-ledger/config.yaml
systemctl enable --now cri-ledger
echo KUBELET_EXTRA_ARGS=--container-runtime-endpoint=unix://%s >/etc/default/kubelet
systemctl restart kubelet
cri-ledger doctor`

// buildReleased builds its packages from git's history, with its own script.
func buildReleased(t *testing.T, releasedCommit string) error {
	source := t.TempDir()
	unpack := exec.Command("bash", "-o", "pipefail", "-c", `git -C "$1" archive "$2" | tar -C "$3" -x`, "bash", checkout, releasedCommit, source)
	if out, err := unpack.CombinedOutput(); err != nil {
		return fmt.Errorf("unpack %s: %w\n%s", releasedCommit, err, out)
	}
	return release.Build(source, releasedVersion)
}

func TestUpgradeFromTheReleaseAndBack(t *testing.T) {
	for _, commit := range []string{"c0aa68c", "78204ff"} {
		t.Run(commit, func(t *testing.T) { upgradeAndGoBack(t, commit) })
	}
}

func upgradeAndGoBack(t *testing.T, commit string) {
	h := newHost(t, kubeadm)
	h.Must(buildReleased(t, commit))
	h.version = releasedVersion
	out, err := h.try(fmt.Sprintf(byHand, h.ProxySocket()))
	h.Must(err)
	check.Contains(t, out, releasedVersion+" runs in enforce mode")

	database := node.NewPod("database", corev1.RestartPolicyAlways, fmt.Sprintf("trap '%s; %s; %s; exit 0' TERM; %s; sleep 1000 & wait",
		node.Note("database", "signalled"), node.Gate("flushed"), node.Note("database", "clean"), node.Note("database", "up")))
	database.Spec.TerminationGracePeriodSeconds = new(int64(600))
	h.Create(database, node.NewPod("server", corev1.RestartPolicyAlways, node.Forever),
		node.NewPod("job", corev1.RestartPolicyNever, "true"), node.NewPod("long-job", corev1.RestartPolicyNever, node.Gate("end")))
	h.AddStatic(node.NewPod("static", corev1.RestartPolicyAlways, node.Forever))
	h.AwaitPhase(corev1.PodRunning, "server", "static", "long-job")
	h.AwaitPhase(corev1.PodSucceeded, "job")
	h.AwaitNote("up", "database")
	// From here on only the ledger knows how the job ended.
	h.Await("the job's records to be pruned", func() bool {
		h.Direct().Prune("job")
		return len(h.Direct().Sandboxes("job")) == 0
	})
	containers, kubelet := h.containers(), h.property("kubelet", "MainPID")

	changeTo := func(version, newPod string) {
		t.Helper()
		h.version = version
		check.Contains(t, h.follow("Upgrade"), version+" runs in enforce mode", "goes through the proxy")
		h.Create(node.NewPod(newPod, corev1.RestartPolicyNever, "true"))
		h.AwaitPhase(corev1.PodSucceeded, newPod)
		check.Contains(t, h.Run("cri-ledger", "inspect", "job", "-o", "json"), "Succeeded", `"lost": true`)
		same(t, "the containers under "+version, h.containers(), containers)
		same(t, "the kubelet's process under "+version, h.property("kubelet", "MainPID"), kubelet)
	}
	changeTo(oldVersion, "after-upgrade")

	t.Log("the next upgrade is a reload, in the middle of a graceful stop")
	h.Delete("database")
	h.AwaitNote("signalled", "database")
	old, invocation := h.property("cri-ledger", "MainPID"), h.property("cri-ledger", "InvocationID")
	changeTo(newVersion, "after-reload")
	same(t, "systemd's id of the service's start", h.property("cri-ledger", "InvocationID"), invocation)
	h.Await("the old process to leave the stop to the new one", func() bool { return !h.Exists("/proc/" + old) })
	h.Open("flushed")
	h.AwaitNote("clean", "database")
	same(t, "the database's life", strings.Join(h.Notes("database"), " "), "up signalled clean")

	changeTo(releasedVersion, "after-going-back")
	h.Open("end")
	h.AwaitPhase(corev1.PodSucceeded, "long-job")
	same(t, "runs", h.runs("server", "static", "job", "long-job", "database"), "1 1 1 1 1")

	t.Log("disable takes out what was set up by hand")
	changeTo(newVersion, "before-disabling")
	h.follow("Roll back", "Remove")
	check.Contains(t, h.ReadFile("/etc/default/kubelet"), h.RuntimeSocket())
}
