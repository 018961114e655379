package node

import (
	"fmt"
	"path/filepath"
	"strings"
)

// The node's systemd does not read the host's units, so the two folders
// in which packages put theirs are covered with one that it does read.
const forPackages = `mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates /usr/local/lib/systemd/system
mount --bind ` + Units + ` /usr/lib/systemd/system
mount --bind ` + Units + ` /usr/local/lib/systemd/system
touch /var/lib/dpkg/status
rm -rf /etc/dpkg/dpkg.cfg.d /etc/cri-ledger`

const runtimeUnit = `[Service]
Type=notify
Environment=PATH=` + Bin + `:/usr/sbin:/usr/bin
ExecStart="%s"
Delegate=yes
KillMode=process
`

// RuntimeUnit names the runtime's unit.
func (n *Node) RuntimeUnit() string {
	return strings.TrimSuffix(filepath.Base(n.RuntimeSocket()), ".sock")
}

// PrepareForPackages makes a node with systemd one on which the product can be installed, and starts the runtime as a unit.
func (n *Node) PrepareForPackages() {
	n.t.Helper()
	n.t.Cleanup(func() {
		if n.t.Failed() {
			for _, unit := range []string{n.RuntimeUnit(), "cri-ledger", "kubelet"} {
				journal, _ := n.Try("journalctl", "--no-pager", "--lines", "25", "--unit", unit)
				n.t.Logf("the end of the journal of %s:\n%s", unit, journal)
			}
		}
	})
	n.Run("sh", "-ec", forPackages)
	n.WriteFile("/etc/systemd/system/"+n.RuntimeUnit()+".service", fmt.Sprintf(runtimeUnit, strings.Join(n.RuntimeCommand(), `" "`)))
	n.Run("sh", "-ec", "systemctl daemon-reload; systemctl start "+n.RuntimeUnit())
	n.LoadImage()
}
