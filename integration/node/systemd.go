package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// Units is where a node with systemd has its units. It also reads those in
// /etc/systemd/system, which starts empty, and none of the host's.
const Units = "/run/systemd/system"

const systemdProgram = "/lib/systemd/systemd"

// The bus and the journal are all that systemd starts.
var ownUnits = map[string]string{
	"default.target":    "[Unit]\nWants=dbus.service systemd-journald.service sockets.target multi-user.target\n",
	"sysinit.target":    "[Unit]\n",
	"basic.target":      "[Unit]\n",
	"sockets.target":    "[Unit]\n",
	"multi-user.target": "[Unit]\n",
	"shutdown.target":   "[Unit]\n",
	"dbus.socket":       "[Socket]\nListenStream=/run/dbus/system_bus_socket\n",
	"dbus.service": `[Unit]
Requires=dbus.socket
[Service]
ExecStart=dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation
`,
	"systemd-journald.socket": `[Unit]
DefaultDependencies=no
[Socket]
ListenDatagram=/run/systemd/journal/socket
ListenStream=/run/systemd/journal/stdout
PassCredentials=yes
`,
	"systemd-journald.service": `[Unit]
DefaultDependencies=no
Requires=systemd-journald.socket
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
StandardOutput=null
`,
}

// usrLayers returns the folders that make up the /usr of a node with systemd or QEMU, the topmost first.
func (n *Node) usrLayers() string {
	n.t.Helper()
	tool := programs.Systemd
	if n.vm {
		tool = programs.QEMU
	} else if !n.Systemd {
		return ""
	}
	bin, err := tool.Dir()
	n.Must(err)
	if bin == "/bin" || bin == "/usr/bin" {
		return "/usr"
	}
	return filepath.Dir(bin) + ":/usr"
}

// becomeSystemd replaces init.
func becomeSystemd(s settings) error {
	const local = "/etc/systemd/system"
	var err error
	for _, dir := range []string{Units, local, "/var/log/journal"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	err = errors.Join(err,
		os.MkdirAll("/var/lib/units", 0o755),
		unix.Mount("/var/lib/units", local, "", unix.MS_BIND, ""),
		os.WriteFile("/etc/systemd/journald.conf", []byte("[Journal]\nReadKMsg=no\nAudit=\n"), 0o644))
	for name, text := range ownUnits {
		err = errors.Join(err, os.WriteFile(filepath.Join(Units, name), []byte(text), 0o644))
	}
	if err != nil {
		return err
	}
	searched := local + ":" + Units
	if s.NoLocalUnits {
		searched = Units
	}
	fmt.Println("ready")
	return unix.Exec(systemdProgram, []string{systemdProgram}, []string{
		"container=" + Name,
		"SYSTEMD_GENERATOR_PATH=/none",
		"SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none",
		"SYSTEMD_UNIT_PATH=/run/systemd/system.control:/run/systemd/transient:" + searched,
	})
}
