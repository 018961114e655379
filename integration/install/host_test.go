// Package install tests the packages and the operator's manual, on a test node with systemd.
package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/release"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

const checkout = "../.."

const oldVersion, newVersion = release.Old, release.New

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(checkout, file))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// host is a stock node whose runtime and kubelet are units, and on which packages can be installed.
type host struct {
	*node.Node
	t *testing.T
	// version is that of the packages in the operator's working directory.
	version string
}

func (h *host) with(t *testing.T) *host { return &host{h.With(t), t, h.version} }

const standaloneUnit = `[Service]
EnvironmentFile=-/etc/default/kubelet
ExecStart=%s --node-ip=` + node.IP + ` --config=` + kubeletConfig + `
Restart=always
RestartSec=1
`

// The kinds of host.
const kubeadm, standalone = "kubeadm", "standalone"

func newHost(t *testing.T, kind string, prepare ...func(*node.Node)) *host {
	if _, err := exec.LookPath("dpkg"); err != nil {
		node.Skip(t, err)
	}
	if err := release.BuildBoth(); err != nil {
		t.Fatal(err)
	}
	h := &host{Node: node.Start(t, node.Config{Systemd: true}), t: t, version: oldVersion}
	h.PrepareForPackages()
	for _, step := range prepare {
		step(h.Node)
	}
	if kind == kubeadm {
		h.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--max-pods=50 -v=2\"\n")
		h.JoinByKubeadm()
		return h
	}
	h.startStandalone(kubeletService, fmt.Sprintf(standaloneUnit, h.KubeletCommand()[0]))
	return h
}

// startStandalone starts a kubelet by a unit that reads kubeletConfig, which names the runtime.
func (h *host) startStandalone(path, unit string) {
	h.t.Helper()
	command := h.KubeletCommand()
	h.WriteFile(kubeletConfig, h.ReadFile(command[slices.Index(command, "--config")+1])+"containerRuntimeEndpoint: unix://"+h.RuntimeSocket()+"\n")
	h.WriteFile(path, unit)
	h.Run("sh", "-ec", "systemctl daemon-reload; systemctl start kubelet")
	h.awaitKubelet()
}

// commands returns those under a heading of the guide.
func (h *host) commands(heading string) string {
	h.t.Helper()
	script, err := release.Commands("docs/install.md", heading)
	h.Must(err)
	return script
}

// try runs a script as the operator would, and returns all that it printed.
func (h *host) try(script string) (string, error) {
	return h.Try("bash", "-ec", "exec 2>&1; IMAGE="+registry+"/cri-ledger:"+h.version+"; cd "+release.Dir(h.version)+"\n"+script)
}

// follow runs the commands of sections of the guide, and returns what the last printed.
func (h *host) follow(headings ...string) (out string) {
	h.t.Helper()
	for _, heading := range headings {
		var err error
		if out, err = h.try(h.commands(heading)); err != nil {
			h.t.Fatalf("%s: %v\n%s", heading, err, out)
		}
		h.t.Logf("%s:\n%s", heading, out)
	}
	return out
}

// refusesRemoval checks that the package stays and says why.
func (h *host) refusesRemoval(why string) {
	h.t.Helper()
	out, err := h.try(h.commands("Remove"))
	if err == nil || !h.Succeeds("systemctl", "is-active", "cri-ledger") {
		h.t.Fatalf("the proxy was taken from under the kubelet:\n%s", out)
	}
	check.Contains(h.t, out, why, "Point the kubelet back")
}

func (h *host) doctor() string {
	h.t.Helper()
	out, err := h.try("PATH=$PATH:/usr/local/bin cri-ledger doctor")
	if err != nil {
		h.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// kubeletFiles describes every file that sets the kubelet up.
func (h *host) kubeletFiles() string {
	h.t.Helper()
	return h.Run("sh", "-c", `{ find /etc/default /etc/kubernetes /etc/systemd/system/kubelet* -type f; find /var/lib/kubelet -maxdepth 1 -name '*.yaml' -o -name '*.env'; } |
		sort | while read -r file; do stat -c '%a %U' "$file"; sha256sum "$file"; done`)
}

func (h *host) awaitKubelet() {
	h.t.Helper()
	h.Await("the kubelet", func() bool { _, err := h.Get("http://127.0.0.1:10248/healthz"); return err == nil })
}

func (h *host) property(unit, name string) string {
	h.t.Helper()
	return h.Run("systemctl", "show", "--value", "--property", name, unit)
}

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}
