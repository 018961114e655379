package node

import (
	"cmp"
	"context"
	"os"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// A containerRuntime is all that differs between nodes with different runtimes.
type containerRuntime interface {
	// socket is the runtime's own, and proxySocket is where a proxy for it listens.
	socket() string
	proxySocket() string
	tools() []programs.Tool
	// configure writes the configuration and returns the daemon's command.
	configure(n *Node) []string
	// load adds the named image of a Docker archive to the running daemon.
	load(n *Node, archive, name string)
	// useRegistry has the daemon, from its next start, pull images from an address over plain HTTP.
	useRegistry(n *Node, address string)
	// stored returns what the running daemon keeps for containers, whether CRI lists them or not.
	stored(n *Node) []string
	// wipe removes the stopped daemon's records.
	wipe(n *Node)
}

// runtimes holds the values that $RUNTIME may have.
var runtimes = map[string]containerRuntime{"containerd": containerd{}, "crio": crio{}}

func (n *Node) chooseRuntime() containerRuntime {
	n.t.Helper()
	name := cmp.Or(os.Getenv("RUNTIME"), "containerd")
	runtime, ok := runtimes[name]
	if !ok {
		n.t.Fatalf("RUNTIME=%s: no such runtime", name)
	}
	return runtime
}

// RuntimeSocket is the runtime's own socket.
func (n *Node) RuntimeSocket() string { return n.runtime.socket() }

// RuntimeCommand sets the runtime up and returns its command, for a unit to run.
func (n *Node) RuntimeCommand() []string {
	n.t.Helper()
	n.InstallNetwork()
	if n.lacksControllers() {
		n.useLenientRunc()
	}
	n.Install(append(n.runtime.tools(), programs.Runc)...)
	return n.runtime.configure(n)
}

// UseRegistry has the runtime, from its next start, ask an address of the node for images, whatever host they name.
func (n *Node) UseRegistry(address string) {
	n.t.Helper()
	n.runtime.useRegistry(n, address)
}

// StartRuntime starts the runtime, and gives it Image.
func (n *Node) StartRuntime() {
	n.t.Helper()
	n.StartDaemon(Runtime, n.answers(n.RuntimeSocket()), n.RuntimeCommand()...)
	n.LoadImage()
}

// LoadImage gives Image to the running runtime, unless it has it.
func (n *Node) LoadImage() {
	n.t.Helper()
	n.LoadImageAs(Image)
}

// LoadImageAs is LoadImage under another name.
func (n *Node) LoadImageAs(name string) {
	n.t.Helper()
	images := n.CRI(n.RuntimeSocket())
	loaded := func() bool {
		reply, err := images.ImageStatus(context.Background(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
		return err == nil && reply.GetImage() != nil
	}
	if !loaded() {
		n.runtime.load(n, n.writeImage(name), name)
		n.Await("the image to be listed", loaded)
	}
}

// answers returns a check that a CRI server is up at socket.
func (n *Node) answers(socket string) func() bool {
	conn := n.Conn(socket)
	return func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_, err := runtimeapi.NewRuntimeServiceClient(conn).Version(ctx, &runtimeapi.VersionRequest{})
		return err == nil
	}
}
