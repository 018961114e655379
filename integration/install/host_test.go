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
	// page is the one of the manual that the operator follows.
	page string
}

func (h *host) with(t *testing.T) *host { return &host{h.With(t), t, h.version, h.page} }

// The node's systemd does not read the host's units, so the two folders
// in which packages put theirs are covered with one that it does read.
const forPackages = `mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates /usr/local/lib/systemd/system
mount --bind ` + node.Units + ` /usr/lib/systemd/system
mount --bind ` + node.Units + ` /usr/local/lib/systemd/system
touch /var/lib/dpkg/status
rm -rf /etc/dpkg/dpkg.cfg.d /etc/cri-ledger`

const runtimeUnit = `[Service]
Type=notify
Environment=PATH=` + node.Bin + `:/usr/sbin:/usr/bin
ExecStart="%s"
Delegate=yes
KillMode=process
`

const standaloneUnit = `[Service]
EnvironmentFile=-/etc/default/kubelet
ExecStart=%s --node-ip=` + node.IP + ` --config=` + kubeletConfig + `
Restart=always
RestartSec=1
`

// The kinds of host.
const kubeadm, standalone = "kubeadm", "standalone"

func newHost(t *testing.T, kind string) *host {
	if _, err := exec.LookPath("dpkg"); err != nil {
		node.Skip(t, err)
	}
	if err := buildReleases(); err != nil {
		t.Fatal(err)
	}
	h := &host{Node: node.Start(t, node.Config{Systemd: true}), t: t, version: oldVersion, page: "docs/install.md"}
	t.Cleanup(func() {
		if t.Failed() {
			for _, unit := range []string{h.runtime(), "cri-ledger", "kubelet"} {
				journal, _ := h.Try("journalctl", "--no-pager", "--lines", "25", "--unit", unit)
				t.Logf("the end of the journal of %s:\n%s", unit, journal)
			}
		}
	})
	h.Run("sh", "-ec", forPackages)

	h.WriteFile("/etc/systemd/system/"+h.runtime()+".service", fmt.Sprintf(runtimeUnit, strings.Join(h.RuntimeCommand(), `" "`)))
	h.Run("sh", "-ec", "systemctl daemon-reload; systemctl start "+h.runtime())
	h.LoadImage()
	if kind == kubeadm {
		h.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--max-pods=50 -v=2\"\n")
		h.JoinByKubeadm()
		return h
	}
	command := h.KubeletCommand()
	h.WriteFile(kubeletConfig, h.ReadFile(command[slices.Index(command, "--config")+1])+"containerRuntimeEndpoint: unix://"+h.RuntimeSocket()+"\n")
	h.WriteFile(kubeletService, fmt.Sprintf(standaloneUnit, command[0]))
	h.Run("sh", "-ec", "systemctl daemon-reload; systemctl start kubelet")
	h.awaitKubelet()
	return h
}

// runtime names the runtime's unit.
func (h *host) runtime() string { return strings.TrimSuffix(filepath.Base(h.RuntimeSocket()), ".sock") }

// guide returns the shell commands of the page, by the heading above them.
func (h *host) guide() map[string]string {
	sections, heading := map[string]string{}, ""
	for _, match := range regexp.MustCompile("(?ms)^#+ ([^\n]*)|^```sh\n(.*?)^```").FindAllStringSubmatch(read(h.t, h.page), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			sections[heading] += strings.ReplaceAll(match[2], "amd64", runtime.GOARCH)
		}
	}
	return sections
}

// try runs a script as the operator would, and returns all that it printed.
func (h *host) try(script string) (string, error) {
	return h.Try("bash", "-ec", "exec 2>&1; IMAGE="+registry+"/cri-ledger:"+h.version+"; cd "+filepath.Join(releases, h.version)+"\n"+script)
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
