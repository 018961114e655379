package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// Bin is first on the node's PATH, and has links to the programs in use.
const Bin = "/run/bin"

const systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

// enter joins the cgroups in $1 and the namespaces in the folder $2, and becomes the rest.
const enter = `for cgroup in $1; do echo 0 >"$cgroup/cgroup.procs"; done
ns=$2; shift 2
exec nsenter --mount=$ns/mnt --net=$ns/net --uts=$ns/uts --ipc=$ns/ipc --cgroup=$ns/cgroup -- "$@"`

// Install puts the tools' programs on the node's PATH, until the next reboot.
func (n *Node) Install(tools ...programs.Tool) {
	n.t.Helper()
	for _, tool := range tools {
		dir, err := tool.Dir()
		n.Must(err)
		for _, program := range tool.Programs {
			n.Link(filepath.Join(dir, program), program)
		}
	}
}

// Link puts a program of the host on the node's PATH, unless the name is taken.
func (n *Node) Link(program, name string) {
	n.t.Helper()
	if err := os.Symlink(program, n.Path(Bin, name)); !errors.Is(err, os.ErrExist) {
		n.Must(err)
	}
}

// Spawn is cmd.Start inside the node. It finds cmd.Args[0] on the node's PATH,
// and adds cmd.Env to the node's environment. The caller must call cmd.Wait.
func (n *Node) Spawn(cmd *exec.Cmd) error {
	hierarchies, err := hierarchiesOf(fmt.Sprint(n.pid.Load()))
	if err != nil {
		return err
	}
	var cgroups []string
	for _, h := range hierarchies {
		// Under a v1 controller, systemd makes and removes init.scope as units come and go.
		if h.Controllers != "" && h.Controllers != "name=systemd" {
			h.Dir = strings.TrimSuffix(h.Dir, "/init.scope")
		}
		cgroups = append(cgroups, h.Dir)
	}
	cmd.Path, cmd.Err = "/bin/sh", nil
	cmd.Args = append([]string{"sh", "-ec", enter, "enter", strings.Join(cgroups, " "), n.proc("ns")}, cmd.Args...)
	cmd.Env = append([]string{
		"PATH=" + Bin + ":" + systemPath, "HOME=/var/lib/tmp", "TMPDIR=/var/lib/tmp", "KUBECONFIG=" + AdminKubeconfig,
	}, cmd.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return n.inNamespace("pid", cmd.Start)
}

// Try runs a command in the node and returns its trimmed standard output. The
// error holds its standard error.
func (n *Node) Try(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	err := n.Spawn(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(argv, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(stdout.String()), err
}

// Run is Try for a command that must succeed.
func (n *Node) Run(argv ...string) string {
	n.t.Helper()
	out, err := n.Try(argv...)
	n.Must(err)
	return out
}

// Succeeds reports whether a command exits with 0.
func (n *Node) Succeeds(argv ...string) bool {
	_, err := n.Try(argv...)
	return err == nil
}

// Crictl runs crictl against the socket that the kubelet uses.
func (n *Node) Crictl(args ...string) string {
	n.t.Helper()
	n.Install(programs.Crictl)
	endpoint := "unix://" + n.Socket()
	return n.Run(slices.Concat([]string{"crictl", "--timeout", "30s", "-r", endpoint, "-i", endpoint}, args)...)
}

// Dial connects to a unix socket or an IP address of the node.
func (n *Node) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	var dialer net.Dialer
	if network == "unix" && n.dialUnix != nil {
		return n.dialUnix(ctx, address)
	}
	if network == "unix" {
		// Followed from outside, an absolute link would lead to the host.
		if target, err := os.Readlink(n.Path(address)); err == nil && filepath.IsAbs(target) {
			address = target
		}
		return dialer.DialContext(ctx, network, n.Path(address))
	}
	err = n.inNamespace("net", func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen takes a TCP address in the node's network.
func (n *Node) Listen(address string) (listener net.Listener) {
	n.t.Helper()
	n.Must(n.inNamespace("net", func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	return listener
}

// inNamespace calls do on a thread that is in one namespace of the node.
func (n *Node) inNamespace(kind string, do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/" + kind)
	if err != nil {
		return err
	}
	defer home.Close()
	away, err := os.Open(n.proc("ns/" + kind))
	if err != nil {
		return err
	}
	defer away.Close()
	if err := unix.Setns(int(away.Fd()), 0); err != nil {
		return fmt.Errorf("enter the node's %s namespace: %w", kind, err)
	}
	return errors.Join(do(), unix.Setns(int(home.Fd()), 0))
}

func (n *Node) proc(file string) string { return fmt.Sprintf("/proc/%d/%s", n.pid.Load(), file) }
