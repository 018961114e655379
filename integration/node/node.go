// Package node runs a real Kubernetes node in private namespaces, with no VM,
// container engine or network. It needs root.
//
// The program that drives the node stays outside. It starts commands in the
// node's namespaces, and reaches its files and unix sockets through
// /proc/PID/root. Two helpers are the driver's own binary under other names:
//
//	driver ── keeper (outside: the node's cgroups and disk)
//	   │         └── init (PID 1: mounts, then reaps or becomes systemd)
//	   └── runtime, proxy, kubelet, etcd, ... (inside)
//
// The keeper clears everything away once the driver's end of a pipe closes,
// however the driver ended.
//
// Methods return no errors: like a test helper, they end their T with Fatalf.
package node

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc"
	"k8s.io/client-go/kubernetes"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// The node's own name and address.
const (
	Name = "testnode"
	IP   = "10.77.0.1"
)

// Config says what kind of node to start. The zero value is a stock node with
// the host's cgroup layout.
type Config struct {
	// Protected puts cri-ledger between the kubelet and the runtime.
	Protected bool
	// CgroupV2 shows the node a unified hierarchy, whatever the host has.
	CgroupV2 bool
	// Systemd makes systemd PID 1, and the cgroup driver.
	Systemd bool
	// NoLocalUnits keeps that from reading /etc/systemd/system.
	NoLocalUnits bool
	// Kubelet is a minor version, as programs.Kubelet takes it.
	Kubelet string
	// vm gives the node QEMU.
	vm bool
}

// A Node is a running machine and the T to which it reports failures.
type Node struct {
	*machine
	t T
}

type machine struct {
	Config
	runtime containerRuntime
	// disk is a folder of the host that holds what survives a reboot.
	disk string
	// pid is that of the node's init, as the host sees it.
	pid     atomic.Int64
	orders  io.WriteCloser
	replies *bufio.Reader
	// dialUnix, if set, reaches the unix sockets of a VM in place of the node's.
	dialUnix func(ctx context.Context, path string) (net.Conn, error)

	mu      sync.Mutex
	daemons map[string]*daemon
	conns   map[string]*grpc.ClientConn
	kube    *kubernetes.Clientset
}

// The names under which the driver's binary is a helper.
const (
	keeperName = "node-keeper"
	initName   = "node-init"
	runcName   = "runc"
	diskName   = "node-disk"
	csiName    = "node-csi"
)

// init turns any program that imports this package into its own helpers.
func init() {
	helpers := map[string]func() error{
		keeperName: runKeeper, initName: runInit, runcName: runLenientRunc, diskName: runDisk, csiName: runCSIPlugin,
	}
	name := filepath.Base(os.Args[0])
	if helper, ok := helpers[name]; ok {
		if err := helper(); err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		os.Exit(0)
	}
}

// settings is what the driver tells the keeper, and the keeper tells init.
type settings struct {
	Disk         string
	Hierarchies  []hierarchy
	CgroupV2     bool
	Systemd      bool
	NoLocalUnits bool
	// UsrLayers, if set, makes /usr an overlay of these folders.
	UsrLayers string
}

func helperCommand(name string, s settings) (*exec.Cmd, error) {
	arg, err := json.Marshal(s)
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{name, string(arg)}, Stderr: os.Stderr}, err
}

// Start boots a node on which no daemon runs yet, and ends it when t ends.
// Without the privileges for a node it skips t.
func Start(t T, config Config) *Node {
	t.Helper()
	if err := Supported(); err != nil {
		Skip(t, err)
	}
	n := &Node{t: t, machine: &machine{Config: config, daemons: map[string]*daemon{}, conns: map[string]*grpc.ClientConn{}}}
	n.runtime = n.chooseRuntime()
	n.fetchPrograms()
	n.startKeeper()
	n.boot()
	return n
}

// fetchPrograms gets what every node needs, so that no wait has to cover a build.
func (n *Node) fetchPrograms() {
	n.t.Helper()
	for _, tool := range append(n.runtime.tools(), programs.Runc, programs.CNI) {
		_, err := tool.Dir()
		n.Must(err)
	}
	if n.Protected {
		_, err := programs.Product()
		n.Must(err)
	}
}

// With returns the same node, reporting to t. A subtest needs it.
func (n *Node) With(t T) *Node { return &Node{n.machine, t} }

// Kind is "protected" or "stock".
func (c Config) Kind() string {
	if c.Protected {
		return "protected"
	}
	return "stock"
}

func (n *Node) startKeeper() {
	n.t.Helper()
	hierarchies, err := hierarchiesOf("self")
	n.Must(err)
	usr := n.usrLayers()
	n.disk, err = os.MkdirTemp("", "cri-ledger-node-")
	n.Must(err)

	keeper, err := helperCommand(keeperName, settings{n.disk, hierarchies, n.CgroupV2, n.Systemd, n.NoLocalUnits, usr})
	n.Must(err)
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	n.orders, err = keeper.StdinPipe()
	n.Must(err)
	replies, err := keeper.StdoutPipe()
	n.Must(err)
	n.replies = bufio.NewReader(replies)
	n.Must(keeper.Start())

	n.t.Cleanup(func() {
		if n.t.Failed() {
			n.printLogs()
		}
		n.keepLogs()
		n.disconnect()
		n.Must(n.orders.Close())
		n.Must(keeper.Wait())
	})
}

// boot has the keeper cut the power, if it is on, and start the node.
func (n *Node) boot() {
	n.t.Helper()
	_, err := fmt.Fprintln(n.orders, "boot")
	n.Must(err)
	var pid int64
	if _, err := fmt.Fscanln(n.replies, &pid); err != nil {
		n.t.Fatalf("the node did not boot: %v", err)
	}
	n.pid.Store(pid)
	if n.Systemd {
		n.Await("systemd to be on its bus", func() bool { return n.Succeeds("busctl", "status", "org.freedesktop.systemd1") })
	}
}

// Reboot cuts the power and boots again. /etc, /var/lib and /var/log are kept.
// Processes, mounts, cgroups and /run are gone, and no daemon runs yet.
func (n *Node) Reboot() {
	n.t.Helper()
	n.disconnect()
	n.boot()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, d := range n.daemons {
		<-d.exited
	}
	clear(n.daemons)
}

// RebootWiped is Reboot for a runtime that comes back with no records, as CRI-O does.
func (n *Node) RebootWiped() {
	n.t.Helper()
	n.Reboot()
	n.runtime.wipe(n)
}

// Up starts the runtime, the proxy if the node is protected, and a standalone kubelet.
func (n *Node) Up(proxyFlags ...string) {
	n.t.Helper()
	n.StartRuntime()
	n.StartProxy(proxyFlags...)
	n.StartKubelet()
}

// UpInCluster is Up with an API server, which both the kubelet and the proxy use.
func (n *Node) UpInCluster(proxyFlags ...string) {
	n.t.Helper()
	n.StartAPIServer()
	n.JoinCluster(proxyFlags...)
}

// JoinCluster is UpInCluster for an API server that is up already.
func (n *Node) JoinCluster(proxyFlags ...string) {
	n.t.Helper()
	n.StartRuntime()
	n.StartProxy(append([]string{"--kubeconfig", KubeletKubeconfig, "--node-name", Name}, proxyFlags...)...)
	n.StartKubelet("--kubeconfig", KubeletKubeconfig)
}

// Must ends the node's T if err is not nil.
func (n *Node) Must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%v", err)
	}
}
