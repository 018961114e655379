package node

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// The files of a Service.
const (
	ServiceProgram  = Bin + "/cri-ledger"
	ServiceSettings = "/etc/cri-ledger/config.yaml"
)

const serviceUnit = "cri-ledger.service"

// A Service is the proxy under the checkout's own units, on a node with systemd.
// On a stock node there is none, so Start, Stop, Crash, Reload and Restart do nothing.
type Service struct{ n *Node }

// Service returns the node's, which InstallService has set up.
func (n *Node) Service() Service { return Service{n} }

// InstallService installs the units, the program and its settings, and starts nothing.
func (n *Node) InstallService(settings string) {
	n.t.Helper()
	if !n.Protected {
		return
	}
	checkout, err := programs.Checkout()
	n.Must(err)
	for _, unit := range []string{serviceUnit, "cri-ledger.socket"} {
		text, err := os.ReadFile(filepath.Join(checkout, "packaging", "systemd", unit))
		n.Must(err)
		n.WriteFile(Units+"/"+unit, strings.ReplaceAll(string(text), "/usr/bin/cri-ledger", ServiceProgram))
	}
	n.Service().RestoreProgram()
	n.WriteFile(ServiceSettings, settings)
	n.Run("systemctl", "daemon-reload")
	n.t.Cleanup(func() {
		n.WriteFile("/var/log/"+Proxy+".log", n.Run("journalctl", "--output=short-precise", "--unit", serviceUnit))
	})
}

// RestoreProgram puts a new copy of the product in place.
func (s Service) RestoreProgram() {
	s.n.t.Helper()
	binary, err := programs.Product()
	s.n.Must(err)
	text, err := os.ReadFile(binary)
	s.n.Must(err)
	s.n.WriteProgram(ServiceProgram, string(text))
}

// Override replaces the lines that a drop-in adds to the [Service] section.
func (s Service) Override(lines string) {
	s.n.t.Helper()
	s.n.WriteFile(Units+"/"+serviceUnit+".d/override.conf", "[Service]\n"+lines+"\n")
	s.n.Run("systemctl", "daemon-reload")
}

// Property returns one as `systemctl show` has it.
func (s Service) Property(name string) string {
	s.n.t.Helper()
	return s.n.Run("systemctl", "show", "--value", "--property", name, serviceUnit)
}

// PID is that of the main process, as the node sees it, or 0.
func (s Service) PID() string {
	s.n.t.Helper()
	return s.Property("MainPID")
}

// Start starts the socket and the service.
func (s Service) Start() {
	s.n.t.Helper()
	s.control("start", serviceUnit)
}

// Stop stops the socket too, as a call would start the service again.
func (s Service) Stop() {
	s.n.t.Helper()
	s.control("stop", "cri-ledger.socket", serviceUnit)
}

// Restart is `systemctl restart`.
func (s Service) Restart() {
	s.n.t.Helper()
	s.replace(func(string) { s.control("restart", serviceUnit) })
}

// RestartSocket restarts the socket's unit, and with it the service.
func (s Service) RestartSocket() {
	s.n.t.Helper()
	s.replace(func(string) { s.control("restart", "cri-ledger.socket") })
}

// Reload is a `systemctl reload` that must succeed.
func (s Service) Reload() {
	s.n.t.Helper()
	s.replace(func(string) { s.control("reload", serviceUnit) })
}

// ReloadAfter is Reload for a process that cannot answer until wake, which is called once the order has been given.
func (s Service) ReloadAfter(wake func()) {
	s.n.t.Helper()
	s.replace(func(string) {
		s.control("reload", "--no-block", serviceUnit)
		s.n.Await("the reload to begin", func() bool { return s.Property("ControlPID") != "0" })
		wake()
	})
}

// Crash kills the main process, and waits for the next.
func (s Service) Crash() {
	s.n.t.Helper()
	s.replace(func(pid string) { s.n.Run("sh", "-c", "kill -KILL "+pid) })
}

func (s Service) control(args ...string) {
	s.n.t.Helper()
	if s.n.Protected {
		s.n.Run(append([]string{"systemctl"}, args...)...)
	}
}

// replace does something to the running process, and waits until another is ready in its place.
func (s Service) replace(do func(pid string)) {
	s.n.t.Helper()
	if !s.n.Protected {
		return
	}
	old := s.PID()
	if old == "0" {
		s.n.t.Fatalf("the proxy is not running")
	}
	do(old)
	s.n.Await("a new proxy", func() bool {
		pid := s.PID()
		return pid != old && pid != "0" && s.Property("ActiveState") == "active"
	})
}

// Journal returns the messages of systemd and of all its units.
func (n *Node) Journal() string {
	n.t.Helper()
	return n.Run("journalctl", "--output=cat")
}
