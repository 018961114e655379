package install

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

// crane and containerd take a registry on the loopback for one without TLS.
const registry = "127.0.0.1:5000"

func TestFleetGuideOnAKubeadmWorker(t *testing.T) {
	t.Parallel()
	if os.Getenv("RUNTIME") == "crio" {
		node.Skip(t, errors.New("CRI-O gives a privileged pod every capability, and the test node may lack some"))
	}
	h := newHost(t, kubeadm)
	h.Install(programs.Crane)
	h.StartDaemon("registry", func() bool { _, err := h.Get("http://" + registry + "/v2/"); return err == nil }, "crane", "registry", "serve", "--address", registry)
	undisturbed, files := h.runPods(), h.kubeletFiles()
	daemonSet := func(args ...string) string {
		t.Helper()
		return h.Run(append([]string{"kubectl", "-n", "kube-system"}, args...)...)
	}
	awaitReady := func(want string) {
		t.Helper()
		h.Await("the DaemonSet to have "+want+" pods Ready", func() bool {
			return daemonSet("get", "daemonset/cri-ledger", "-o", "jsonpath={.status.numberReady}") == want
		})
	}

	h.follow("Push the image", "Copy the files")
	same(t, "the proxy once its files are there", h.property("cri-ledger", "ActiveState"), "inactive")
	h.follow("Enable a fleet")
	check.Contains(t, h.doctor(), oldVersion+" runs in observe mode", "goes through the proxy", "api-server is synced")
	kubelet := h.property("kubelet", "MainPID")
	h.follow("Enforce on a fleet")
	h.version = newVersion
	h.follow("Push the image", "Copy the files")
	check.Contains(t, h.doctor(), newVersion+" runs in enforce mode")

	t.Log("the commands work in the pod as on the node")
	inPod := []string{"kubectl", "-n", "kube-system", "exec", "daemonset/cri-ledger", "-c", "cri-ledger", "--", "cri-ledger"}
	check.Contains(t, h.Run(append(inPod, "doctor", "-o", "json")...), `"faults": 0`, "goes through the proxy")
	check.Contains(t, h.Run(append(inPod, "pods", "--name", "^job$")...), "Succeeded")
	if _, err := h.Try(append(inPod, "wait", "server", "--timeout", "0")...); err == nil || !strings.Contains(err.Error(), "exit status 124") {
		t.Errorf("wait should time out with code 124: %v", err)
	}

	t.Log("the pod is Ready only while doctor is content")
	settings := h.ReadFile(node.ServiceSettings)
	h.WriteFile(node.ServiceSettings, settings+"retension: 1h\n")
	awaitReady("0")

	t.Log("a pod that fails does not try again and again")
	daemonSet("delete", "pods", "-l", "app.kubernetes.io/name=cri-ledger")
	h.Await("the pod to give up", func() bool {
		log, _ := h.Try("kubectl", "-n", "kube-system", "logs", "daemonset/cri-ledger")
		return strings.Contains(log, "retension") && strings.Contains(log, "delete this pod to try again")
	})
	h.WriteFile(node.ServiceSettings, settings)
	same(t, "its restarts", daemonSet("get", "pods", "-o", "jsonpath={..restartCount} {..containerStatuses[0].ready}"), "0 false")

	t.Log("deleting the DaemonSet changes nothing")
	daemonSet("delete", "daemonset/cri-ledger", "--cascade=foreground")
	check.Contains(t, h.doctor(), "enforce mode", "goes through the proxy")
	same(t, "the kubelet's process since it was enabled", h.property("kubelet", "MainPID"), kubelet)

	h.follow("Copy the files", "Roll a fleet back")
	same(t, "the proxy after the rollback", h.property("cri-ledger", "ActiveState"), "inactive")
	same(t, "the kubelet's files", h.kubeletFiles(), files)
	undisturbed()
}
