// Package install tests the packages and the operator's manual, on a test node with systemd.
package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const checkout = "../.."

const oldVersion, newVersion = "v1.0.0-rc1", "v1.0.0"

// releases has a folder of packages for each version.
var releases, _ = filepath.Abs(checkout + "/bin/test/releases")

var buildReleases = sync.OnceValue(func() error {
	for _, version := range []string{oldVersion, newVersion} {
		if err := buildRelease(checkout, version); err != nil {
			return err
		}
	}
	return nil
})

func buildRelease(source, version string) error {
	return runIn(source, "packaging/dist", version, filepath.Join(releases, version), runtime.GOARCH)
}

func runIn(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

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

// The node's /etc and /var/lib are its own, and this makes /usr so too. The
// node's systemd does not read the host's units, so their folder is covered
// with one that it does read.
const privateUsr = `mkdir -p /var/lib/usr/upper /var/lib/usr/work /var/lib/dpkg/info /var/lib/dpkg/updates
mount -t overlay -o lowerdir=/usr,upperdir=/var/lib/usr/upper,workdir=/var/lib/usr/work overlay /usr
mount --bind ` + node.Units + ` /usr/lib/systemd/system
touch /var/lib/dpkg/status
rm -rf /etc/dpkg/dpkg.cfg.d /etc/cri-ledger`

const runtimeUnit = `[Service]
Type=notify
Environment=PATH=` + node.Bin + `:/usr/sbin:/usr/bin
ExecStart="%s"
Delegate=yes
KillMode=process
`

const kubeletUnit = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=%s --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=1
`

// A kind of host is named as its section of the guide is.
const kubeadm, standalone = "kubeadm", "A standalone kubelet"

func newHost(t *testing.T, kind string) *host {
	if _, err := exec.LookPath("dpkg"); err != nil {
		node.Skip(t, err)
	}
	if err := buildReleases(); err != nil {
		t.Fatal(err)
	}
	h := &host{Node: node.Start(t, node.Config{Systemd: true}), t: t, version: oldVersion}
	t.Cleanup(func() {
		if t.Failed() {
			for _, unit := range []string{h.runtime(), "cri-ledger", "kubelet"} {
				journal, _ := h.Try("journalctl", "--no-pager", "--lines", "25", "--unit", unit)
				t.Logf("the end of the journal of %s:\n%s", unit, journal)
			}
		}
	})
	h.Run("sh", "-ec", privateUsr)

	command := h.KubeletCommand()
	h.WriteFile("/var/lib/kubelet/config.yaml", h.ReadFile(command[slices.Index(command, "--config")+1])+
		"containerRuntimeEndpoint: unix://"+h.RuntimeSocket()+"\n")
	kubelet := command[0] + " --node-ip=" + node.IP
	if kind == kubeadm {
		h.StartAPIServer()
		h.Run("cp", node.KubeletKubeconfig, filepath.Dir(node.KubeletKubeconfig)+"/apiserver.crt", "/etc/kubernetes")
		h.WriteFile("/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix://`+h.RuntimeSocket()+"\"\n")
		h.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--max-pods=50 -v=2\"\n")
		kubelet += " --kubeconfig=/etc/kubernetes/kubelet.conf"
	}
	h.WriteFile("/etc/systemd/system/"+h.runtime()+".service", fmt.Sprintf(runtimeUnit, strings.Join(h.RuntimeCommand(), `" "`)))
	h.WriteFile("/etc/systemd/system/kubelet.service", fmt.Sprintf(kubeletUnit, kubelet))
	h.Run("systemctl", "daemon-reload")
	h.Run("systemctl", "start", h.runtime())
	h.LoadImage()
	h.Run("systemctl", "start", "kubelet")
	h.Await("the kubelet", func() bool { _, err := h.Get("http://127.0.0.1:10248/healthz"); return err == nil })
	return h
}

// runtime names the runtime's unit.
func (h *host) runtime() string { return strings.TrimSuffix(filepath.Base(h.RuntimeSocket()), ".sock") }

// guide returns the shell commands of docs/install.md, by the heading above
// them, with the changes that it asks for on another architecture or on CRI-O.
func (h *host) guide() map[string]string {
	adapt := strings.NewReplacer("amd64", runtime.GOARCH,
		"/run/cri-ledger/cri-ledger.sock", h.ProxySocket(), "/run/containerd/containerd.sock", h.RuntimeSocket())
	sections, heading := map[string]string{}, ""
	for _, match := range regexp.MustCompile("(?ms)^#+ ([^\n]*)|^```sh\n(.*?)^```").FindAllStringSubmatch(read(h.t, "docs/install.md"), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			sections[heading] += adapt.Replace(match[2])
		}
	}
	return sections
}

// try runs a script as the operator would, and returns all that it printed.
func (h *host) try(script string) (string, error) {
	return h.Try("bash", "-ec", "exec 2>&1; cd "+filepath.Join(releases, h.version)+"\n"+script)
}

// follow runs the commands of sections of the guide, and returns what the last printed.
func (h *host) follow(headings ...string) (out string) {
	h.t.Helper()
	for _, heading := range headings {
		script := h.guide()[heading]
		if script == "" {
			h.t.Fatalf("the guide has no commands under %q", heading)
		}
		var err error
		if out, err = h.try(script); err != nil {
			h.t.Fatalf("%s: %v\n%s", heading, err, out)
		}
		h.t.Logf("%s:\n%s", heading, out)
	}
	return out
}

// refusesRemoval checks that the package stays and says why.
func (h *host) refusesRemoval(why string) {
	h.t.Helper()
	out, err := h.try(h.guide()["Remove"])
	if err == nil || !h.Succeeds("systemctl", "is-active", "cri-ledger") {
		h.t.Fatalf("the proxy was taken from under the kubelet:\n%s", out)
	}
	contains(h.t, out, why, "Point the kubelet back")
}

func (h *host) property(unit, name string) string {
	h.t.Helper()
	return h.Run("systemctl", "show", "--value", "--property", name, unit)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}
