package node

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// The names of the usual daemons, for Kill, Restart, Log and the like.
const (
	Runtime           = "runtime"
	Proxy             = "proxy"
	Kubelet           = "kubelet"
	Etcd              = "etcd"
	APIServer         = "apiserver"
	ControllerManager = "controller-manager"
)

type daemon struct {
	argv    []string
	ready   func() bool
	process *os.Process
	exited  chan struct{}
}

func (d *daemon) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

// StartDaemon starts a command whose output goes to /var/log/NAME.log, and waits until it is ready.
func (n *Node) StartDaemon(name string, ready func() bool, argv ...string) {
	n.t.Helper()
	if n.Running(name) {
		n.t.Fatalf("%s is running already", name)
	}
	log, err := os.OpenFile(filepath.Join(n.disk, "log", name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	n.Must(err)
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	n.Must(n.Spawn(cmd))
	d := &daemon{argv, ready, cmd.Process, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // most daemons end by a kill
		close(d.exited)
	}()
	n.mu.Lock()
	n.daemons[name] = d
	n.mu.Unlock()

	n.Await(name+" to be ready", func() bool { return !d.running() || ready() })
	if !d.running() {
		n.t.Fatalf("%s ended at its start: %v", name, cmd.ProcessState)
	}
}

// daemon returns nil for one that has not been started since the boot.
func (n *Node) daemon(name string) *daemon {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.daemons[name]
}

// Running reports whether a daemon runs.
func (n *Node) Running(name string) bool {
	d := n.daemon(name)
	return d != nil && d.running()
}

// Process returns a running daemon, with its PID as the host sees it.
func (n *Node) Process(name string) *os.Process {
	n.t.Helper()
	if !n.Running(name) {
		n.t.Fatalf("%s is not running", name)
	}
	return n.daemon(name).process
}

// Kill ends a daemon with SIGKILL. Like Stop, Resume and Restart, it does nothing
// for the proxy of a stock node, so that a story reads the same on both kinds.
func (n *Node) Kill(name string) {
	n.t.Helper()
	n.end(name, syscall.SIGKILL)
}

// Stop ends a daemon with SIGTERM.
func (n *Node) Stop(name string) {
	n.t.Helper()
	n.end(name, syscall.SIGTERM)
}

func (n *Node) end(name string, signal syscall.Signal) {
	n.t.Helper()
	if name == Proxy && !n.Protected {
		return
	}
	n.Must(n.Process(name).Signal(signal))
	select {
	case <-n.daemon(name).exited:
	case <-time.After(Patience):
		n.t.Fatalf("%s outlived the signal %q", name, signal)
	}
}

// Resume starts a daemon that has ended, as it was started before.
func (n *Node) Resume(name string) {
	n.t.Helper()
	if d := n.daemon(name); d != nil {
		n.StartDaemon(name, d.ready, d.argv...)
	} else if name != Proxy || n.Protected {
		n.t.Fatalf("%s has not been started since the boot", name)
	}
}

// Restart is Kill and Resume.
func (n *Node) Restart(name string) {
	n.t.Helper()
	n.Kill(name)
	n.Resume(name)
}
