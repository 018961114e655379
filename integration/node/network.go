package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

const (
	// CNIConfig is the pod network's file. One written before StartRuntime is left as it is.
	CNIConfig = "/etc/cni/test.d/10-test.conflist"
	// CNIPlugins is where the runtime finds the network's plugins. They are links, which a story may remove.
	CNIPlugins = "/run/cni-plugins"
)

const cniConfig = `{"cniVersion": "1.0.0", "name": "test", "plugins": [
	{"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": {"type": "host-local", "subnet": %q}}
]}`

// SetPodSubnet writes CNIConfig for a subnet.
func (n *Node) SetPodSubnet(cidr string) {
	n.t.Helper()
	n.WriteFile(CNIConfig, fmt.Sprintf(cniConfig, cidr))
}

// InstallNetwork adds whatever the node lacks of CNIPlugins and CNIConfig.
func (n *Node) InstallNetwork() {
	n.t.Helper()
	dir, err := programs.CNI.Dir()
	n.Must(err)
	n.Must(os.MkdirAll(n.Path(CNIPlugins), 0o755))
	for _, plugin := range programs.CNI.Programs {
		if err := os.Symlink(filepath.Join(dir, plugin), n.Path(CNIPlugins, plugin)); !errors.Is(err, os.ErrExist) {
			n.Must(err)
		}
	}
	if !n.Exists(CNIConfig) {
		n.SetPodSubnet("10.88.0.0/16")
	}
}
