package node

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// registryHosts is where containerd looks for hosts.toml files.
const registryHosts = "/etc/containerd/test-hosts.d"

// Version 2 of the format suits every containerd from 1.6 on. Without
// CAP_SYS_RESOURCE runc cannot lower an OOM score, hence restrict_oom_score_adj.
const containerdConfig = `version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = %q
  conf_dir = %q
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = %q
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = %t}
`

type containerd struct{}

func (containerd) socket() string      { return "/run/containerd/containerd.sock" }
func (containerd) proxySocket() string { return "/run/cri-ledger/cri-ledger.sock" }

func (containerd) tools() []programs.Tool { return []programs.Tool{programs.Containerd("")} }

func (containerd) configure(n *Node) []string {
	n.t.Helper()
	const config = "/etc/containerd/test.toml"
	n.WriteFile(config, fmt.Sprintf(containerdConfig, Image, CNIPlugins, filepath.Dir(CNIConfig), registryHosts, n.Systemd))
	return []string{Bin + "/containerd", "--config", config}
}

func (containerd) load(n *Node, archive, _ string) {
	n.t.Helper()
	n.Ctr("images", "import", archive)
}

func (containerd) useRegistry(n *Node, address string) {
	n.t.Helper()
	// containerd 1.6 may know no default, and takes no file without a host.
	for _, host := range []string{"_default", registryHost} {
		n.WriteFile(registryHosts+"/"+host+"/hosts.toml", fmt.Sprintf("server = %q\n[host.%[1]q]\n", "http://"+address))
	}
}

func (containerd) stored(n *Node) []string {
	n.t.Helper()
	all := strings.Fields(n.Ctr("containers", "list", "--quiet"))
	for line := range strings.Lines(n.Ctr("snapshots", "list")) {
		if key, _, _ := strings.Cut(line, " "); strings.Contains(line, "Active") {
			all = append(all, "snapshot "+key)
		}
	}
	return all
}

func (containerd) wipe(n *Node) {
	n.t.Helper()
	n.Run("rm", "-rf", "/var/lib/containerd")
}

// Ctr is Run for containerd's own client, in the namespace of its CRI.
func (n *Node) Ctr(args ...string) string {
	n.t.Helper()
	return n.Run(append([]string{"ctr", "--namespace", "k8s.io"}, args...)...)
}
