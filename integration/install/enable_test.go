package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

const (
	kubeletConfig  = "/var/lib/kubelet/config.yaml"
	kubeletService = "/etc/systemd/system/kubelet.service"
	kubeletDropIn  = kubeletService + ".d/test.conf"
	ownDropIn      = kubeletService + ".d/zz-cri-ledger.conf"
)

func TestEnableOnAStandaloneNode(t *testing.T) {
	t.Parallel()
	h := newHost(t, standalone)
	h.follow("Install")
	for _, story := range []struct {
		name string
		play func(*host)
	}{
		{"a file that cannot be parsed changes nothing", unparsableFiles},
		{"a set-up that is not known gets the steps", unknownSetup},
		{"a proxy that is not well never gets the kubelet", unwellProxy},
		{"a kubelet that fails on the proxy is put back", failingKubelet},
		{"an interrupt puts everything back", interrupted},
		{"the endpoint is a flag of the unit", endpointInTheUnit},
		{"disable keeps later edits, and needs no proxy", disableAfterEdits},
	} {
		t.Run(story.name, func(t *testing.T) { story.play(h.with(t)) })
	}
}

// setUp is all that enable may change, but for the kubelet's process.
func (h *host) setUp() string {
	h.t.Helper()
	return h.kubeletFiles() + h.Run("sh", "-c", "sha256sum /etc/cri-ledger/*") +
		h.Run("systemctl", "show", "--property", "ActiveState,UnitFileState", "cri-ledger.service", "cri-ledger.socket")
}

// fails checks that a script fails with these words and leaves the set-up as it was.
func (h *host) fails(script string, words ...string) {
	h.t.Helper()
	before := h.setUp()
	out, err := h.try(script)
	if err == nil {
		h.t.Fatalf("%s succeeded:\n%s", script, out)
	}
	check.Contains(h.t, out, words...)
	same(h.t, "the set-up", h.setUp(), before)
}

// replacing has a file hold other text until the story ends.
func (h *host) replacing(file, text string) {
	before, existed := h.ReadFile(file), h.Exists(file)
	h.WriteFile(file, text)
	h.Run("systemctl", "daemon-reload")
	h.t.Cleanup(func() {
		if h.WriteFile(file, before); !existed {
			h.Run("rm", file)
		}
		h.Run("systemctl", "daemon-reload")
	})
}

func (h *host) restartKubelet() {
	h.t.Helper()
	h.Run("sh", "-ec", "systemctl reset-failed kubelet; systemctl restart kubelet")
	h.awaitKubelet()
}

func unparsableFiles(h *host) {
	kubelet := h.property("kubelet", "MainPID")
	for file, text := range map[string]string{kubeletConfig: "kind: [", node.ServiceSettings: "mdoe: observe"} {
		h.t.Run(file, func(t *testing.T) {
			h := h.with(t)
			h.replacing(file, text)
			h.fails("cri-ledger enable", file)
		})
	}
	same(h.t, "the kubelet's process", h.property("kubelet", "MainPID"), kubelet)
}

func unknownSetup(h *host) {
	h.t.Cleanup(h.restartKubelet)
	h.replacing(kubeletDropIn, "[Service]\nExecStart=\nExecStart=/bin/sh -c '"+node.Bin+"/kubelet --node-ip "+node.IP+" --config "+kubeletConfig+"; exit'\n")
	h.restartKubelet()
	h.fails("cri-ledger enable", "nothing was changed", "not the main process", "by hand", "container-runtime-endpoint")
}

func unwellProxy(h *host) {
	kubelet := h.property("kubelet", "MainPID")
	h.fails("cri-ledger enable --timeout 3s --runtime-endpoint /run/typo.sock", "the proxy is not well", "everything was put back")
	same(h.t, "the kubelet's process", h.property("kubelet", "MainPID"), kubelet)
}

func failingKubelet(h *host) {
	h.replacing(kubeletDropIn, "[Service]\nExecStart=\nExecStart=/bin/sh -c '! grep -q cri-ledger "+kubeletConfig+" && exec "+
		node.Bin+"/kubelet --node-ip "+node.IP+" --config "+kubeletConfig+"'\n")
	h.fails("cri-ledger enable", "the kubelet keeps failing", "everything was put back")
	h.awaitKubelet()
}

func interrupted(h *host) {
	h.fails(fmt.Sprintf("cri-ledger enable & until grep -q cri-ledger %s; do sleep 0.1; done; kill $!; wait $!", kubeletConfig), "everything was put back")
	h.awaitKubelet()
}

func endpointInTheUnit(h *host) {
	h.t.Cleanup(h.restartKubelet)
	h.replacing(kubeletService, strings.Replace(h.ReadFile(kubeletService), " --config", " \\\n  --container-runtime-endpoint "+h.RuntimeSocket()+" --config", 1))
	h.replacing(kubeletConfig, strings.Replace(h.ReadFile(kubeletConfig), "containerRuntimeEndpoint", "#", 1))
	h.restartKubelet()
	files := h.kubeletFiles()
	check.Contains(h.t, h.follow("Enable"), "edit "+kubeletService, "goes through the proxy")
	h.follow("Roll back")
	same(h.t, "the kubelet's files", h.kubeletFiles(), files)
}

func disableAfterEdits(h *host) {
	h.follow("Enable")
	h.WriteFile(kubeletConfig, h.ReadFile(kubeletConfig)+"maxPods: 50\n")
	h.Run("systemctl", "stop", "cri-ledger.socket", "cri-ledger")
	h.follow("Roll back")
	check.Contains(h.t, h.ReadFile(kubeletConfig), "maxPods: 50", h.RuntimeSocket())
	h.awaitKubelet()
	check.Contains(h.t, h.Run("cri-ledger", "disable"), "already done")
}
