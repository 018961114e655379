package node

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// CRIO is the runtime of a node when $RUNTIME is crio. It must be on PATH.
var CRIO = programs.Tool{Name: "crio", Programs: []string{"crio", "pinns"}}

var (
	conmon = programs.Tool{
		Name:     "conmon",
		Programs: []string{"conmon"},
		Folders:  []string{"/usr/libexec/crio"},
		Sources:  []programs.Source{programs.Debian{Packages: []string{"conmon"}, Bin: "usr/bin"}},
	}
	skopeo = programs.Tool{
		Name:     "skopeo",
		Programs: []string{"skopeo"},
		Fits:     programs.Prints(`skopeo version`, "--version"),
		Sources:  []programs.Source{programs.Conda{"skopeo"}, programs.Debian{Packages: []string{"skopeo"}, Bin: "usr/bin"}},
	}
)

const (
	crioPolicy  = "/etc/containers/policy.json"
	crioRoot    = "/var/lib/containers/storage"
	crioRunRoot = "/run/containers/storage"
)

const crioConfig = `[crio]
root = %q
runroot = %q
storage_driver = "overlay"
[crio.runtime]
cgroup_manager = %q
default_runtime = "runc"
pinns_path = "` + Bin + `/pinns"
irqbalance_config_restore_file = "disable"
disable_hostport_mapping = true
[crio.runtime.runtimes.runc]
runtime_path = "` + Bin + `/runc"
monitor_path = "` + Bin + `/conmon"
monitor_cgroup = "pod"
[crio.image]
pause_image = %q
pause_command = ""
[crio.network]
network_dir = %q
plugin_dirs = [%q]
`

type crio struct{}

func (crio) socket() string { return "/run/crio/crio.sock" }

// The kubelet knows CRI-O by how its endpoint ends.
func (crio) proxySocket() string { return "/run/cri-ledger/run/crio/crio.sock" }

func (crio) tools() []programs.Tool { return []programs.Tool{CRIO, conmon, skopeo} }

func (crio) configure(n *Node) []string {
	n.t.Helper()
	const config = "/etc/crio/test.conf"
	manager := "cgroupfs"
	if n.Systemd {
		manager = "systemd"
	}
	// CRI-O always lowers a sandbox's OOM score, which takes CAP_SYS_RESOURCE,
	// and it passes on limits for controllers that the node may lack.
	if !n.Exists(Bin + "/" + realRunc) {
		n.Must(os.Remove(n.Path(Bin, runcName)))
		n.useLenientRunc()
	}
	n.WriteFile(crioPolicy, `{"default": [{"type": "insecureAcceptAnything"}]}`)
	n.WriteFile(config, fmt.Sprintf(crioConfig, crioRoot, crioRunRoot, manager, Image, filepath.Dir(CNIConfig), CNIPlugins))
	return []string{Bin + "/crio", "--config", config, "--config-dir", ""}
}

func (crio) load(n *Node, archive, name string) {
	n.t.Helper()
	n.Run("skopeo", "--policy", crioPolicy, "--tmpdir", filepath.Dir(archive), "copy", "docker-archive:"+archive,
		fmt.Sprintf("containers-storage:[overlay@%s+%s]%s", crioRoot, crioRunRoot, name))
}

func (crio) useRegistry(n *Node, address string) {
	n.t.Helper()
	// There is no pattern for all hosts. These two cover the suites' images.
	const config = `unqualified-search-registries = [%q]
registry = [{prefix = "*.test", location = %[2]q, insecure = true}, {prefix = "*.io", location = %[2]q, insecure = true}]
`
	n.WriteFile("/etc/containers/registries.conf", fmt.Sprintf(config, registryHost, address))
}

func (crio) stored(*Node) []string { return nil }

// wipe runs what crio-wipe.service runs at boot. With or without it, CRI-O
// removes the pods of an earlier boot as it starts.
func (crio) wipe(n *Node) {
	n.t.Helper()
	n.Run(append(n.RuntimeCommand(), "wipe")...)
}
