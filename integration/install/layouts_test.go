package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

const kubeletCommand = node.Bin + "/kubelet --node-ip=" + node.IP + " --config=" + kubeletConfig

// Each story has the kubelet's files as one kind of node has them. All but the first begin with the proxy enabled.
func TestEnableOutlastsRewritesAndHidesNoEdit(t *testing.T) {
	t.Parallel()
	h := newHost(t, standalone)
	h.follow("Install")
	stock := h.ReadFile(kubeletConfig)
	for _, story := range []struct {
		name string
		play func(h *host, stockConfig string)
	}{
		{"a machine image, and its first kubelet", machineImage},
		{"EKS writes the variables and the config file", rewrittenByEKS},
		{"GCE writes the unit and the variables", rewrittenByGCE},
		{"a unit with no variable is written", rewrittenWithNoVariable},
		{"the operator changes a drop-in", laterDropIn},
		{"a node of an earlier release", earlierRelease},
	} {
		if !t.Run(story.name, func(t *testing.T) { story.play(h.with(t), stock) }) {
			return
		}
	}
}

func TestEnableWhereSystemdReadsNoLocalUnits(t *testing.T) {
	t.Parallel()
	h := &host{Node: node.Start(t, node.Config{Systemd: true, Protected: true, NoLocalUnits: true}), t: t}
	h.StartRuntime()
	h.InstallService("")
	h.startStandalone(node.Units+"/kubelet.service", kubeadmUnit)

	check.Contains(t, h.Run(node.ServiceProgram, "enable"), "edit "+node.Units+"/kubelet.service.d/", "done: the kubelet goes through the proxy")
	check.Contains(t, h.Run(node.ServiceProgram, "disable"), "done: the node does not use the proxy")
	same(t, "the kubelet's drop-ins", h.property("kubelet", "DropInPaths"), "")
}

// boot writes files as a boot script would, and starts the kubelet, which must then go through the proxy.
func (h *host) boot(files map[string]string) (cmdline string) {
	h.t.Helper()
	for path, text := range files {
		h.WriteFile(path, text)
	}
	h.Run("systemctl", "daemon-reload")
	h.restartKubelet()
	check.Contains(h.t, h.doctor(), "goes through the proxy", "enforce mode")
	return h.Run("cat", "/proc/"+h.property("kubelet", "MainPID")+"/cmdline")
}

func machineImage(h *host, _ string) {
	h.Run("sh", "-ec", "systemctl stop kubelet; rm "+kubeletService+"; systemctl daemon-reload")
	withNoSystemd := "unshare --mount sh -ec 'mount -t tmpfs tmpfs /run/systemd; cri-ledger enable --mode enforce'"
	check.Contains(h.t, h.Run("sh", "-c", withNoSystemd), "no kubelet runs, and the next will go through the proxy")
	h.Run("systemctl", "daemon-reload")
	check.Contains(h.t, h.Run("cri-ledger", "enable"), "start cri-ledger.socket", "in enforce mode")
	if h.Exists(node.StateDir) {
		h.t.Error("the image has a ledger")
	}
	h.boot(map[string]string{kubeletService: "[Service]\nExecStart=" + kubeletCommand + " --root-dir=/var/lib/other-kubelet\n"})
	check.Contains(h.t, h.ReadFile(node.ServiceSettings), "kubelet-root: /var/lib/other-kubelet", "runtime-endpoint: "+h.RuntimeSocket())
}

func rewrittenByEKS(h *host, stock string) {
	files := map[string]string{
		kubeletService:                 "[Service]\nEnvironmentFile=/etc/eks/kubelet/environment\nExecStart=" + node.Bin + "/kubelet $NODEADM_KUBELET_ARGS\nKillMode=process\n",
		"/etc/eks/kubelet/environment": "NODEADM_KUBELET_ARGS=--config=" + kubeletConfig + " --node-ip=" + node.IP + " --hostname-override=ip-1",
		kubeletConfig:                  stock,
	}
	h.boot(files)
	check.Contains(h.t, h.ReadFile(node.ServiceSettings), "node-name: ip-1", "kubelet-root: /var/lib/kubelet")
	for path, text := range files {
		same(h.t, path, h.ReadFile(path), text)
	}
}

func rewrittenByGCE(h *host, _ string) {
	cmdline := h.boot(map[string]string{
		kubeletService:         "[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=" + kubeletCommand + " $KUBELET_OPTS\n",
		"/etc/default/kubelet": `KUBELET_OPTS="--node-labels=\"a=b\" --container-runtime-endpoint=unix://` + h.RuntimeSocket() + "\"\n",
	})
	check.Contains(h.t, cmdline, "--node-labels=a=b")
	h.Run("rm", "/etc/default/kubelet")
}

func rewrittenWithNoVariable(h *host, _ string) {
	h.boot(map[string]string{kubeletService: "[Service]\nExecStart=" + kubeletCommand + " --container-runtime-endpoint=unix://" + h.RuntimeSocket() + "\n"})
}

const kubeadmUnit = "[Service]\nEnvironmentFile=-/etc/default/kubelet\nExecStart=" + kubeletCommand + " $KUBELET_EXTRA_ARGS\n"

func extraArgs(args string) string {
	return "[Service]\nEnvironment=\"KUBELET_EXTRA_ARGS=" + args + "\"\n"
}

func laterDropIn(h *host, _ string) {
	h.boot(map[string]string{kubeletService: kubeadmUnit, kubeletDropIn: extraArgs("--max-pods=50")})
	h.Run("cri-ledger", "enable")
	if cmdline := h.boot(map[string]string{kubeletDropIn: extraArgs("--max-pods=200")}); !strings.Contains(cmdline, "--max-pods=200") || strings.Contains(cmdline, "--max-pods=50") {
		h.t.Errorf("the kubelet runs as %q", cmdline)
	}
}

// That copied the drop-in's variable into /etc/default/kubelet, which then hid it.
func earlierRelease(h *host, _ string) {
	const backup = "/etc/cri-ledger/kubelet-backup.json"
	edited := `KUBELET_EXTRA_ARGS="--max-pods=200 --container-runtime-endpoint=unix://` + h.ProxySocket() + "\"\n"
	asItLeftThem := func() {
		h.Run("rm", ownDropIn)
		h.boot(map[string]string{"/etc/default/kubelet": edited, backup: fmt.Sprintf(`[{"path": "/etc/default/kubelet", "before": null, "after": %q}]`, edited)})
	}
	asItLeftThem()
	kubelet := h.property("kubelet", "MainPID")
	check.Contains(h.t, h.Run("cri-ledger", "enable"), "remove /etc/default/kubelet", "in enforce mode")
	same(h.t, "the kubelet's process", h.property("kubelet", "MainPID"), kubelet)

	asItLeftThem()
	check.Contains(h.t, h.Run("cri-ledger", "disable", "--force"), "remove /etc/default/kubelet", "done: the node does not use the proxy")
	if h.Exists(backup) {
		h.t.Error("the backup is left")
	}
}
