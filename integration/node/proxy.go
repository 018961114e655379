package node

import (
	"context"
	"slices"

	"github.com/cri-ledger/cri-ledger/integration/programs"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// StateDir is the proxy's.
const StateDir = "/var/lib/cri-ledger"

// ProxySocket is where the proxy listens.
func (n *Node) ProxySocket() string { return n.runtime.proxySocket() }

// ProxyCommand installs cri-ledger and returns the command that serves.
func (n *Node) ProxyCommand(flags ...string) []string {
	n.t.Helper()
	binary, err := programs.Product()
	n.Must(err)
	n.Link(binary, "cri-ledger")
	return append([]string{
		Bin + "/cri-ledger", "serve", "--listen", "unix://" + n.ProxySocket(),
		"--runtime-endpoint", "unix://" + n.RuntimeSocket(), "--state-dir", StateDir,
	}, flags...)
}

// StartProxy starts cri-ledger, if the node is protected. The runtime need not be up.
func (n *Node) StartProxy(flags ...string) {
	n.t.Helper()
	if n.Protected {
		n.startProxy(n.ProxyCommand(flags...))
	}
}

// StartProxy starts cri-ledger in the VM, if that is protected, with no package or unit.
func (v VM) StartProxy(flags ...string) {
	v.t.Helper()
	if v.Protected {
		command := v.ProxyCommand(flags...)
		command[0] = HostRoot + v.Run("realpath", command[0])
		v.startProxy(v.Command(command...))
	}
}

func (n *Node) startProxy(command []string) {
	n.t.Helper()
	admin := n.Admin()
	n.StartDaemon(Proxy, func() bool {
		_, err := admin.Status(context.Background(), &adminpb.StatusRequest{})
		return err == nil
	}, command...)
}

// Admin returns a client of the proxy's admin API.
func (n *Node) Admin() adminpb.AdminClient { return adminpb.NewAdminClient(n.Conn(n.ProxySocket())) }

// LedgerCommand returns the command line of a client subcommand, such as pods.
func (n *Node) LedgerCommand(subcommand string, args ...string) []string {
	return append([]string{"cri-ledger", subcommand, "--endpoint", "unix://" + n.ProxySocket()}, args...)
}

// LedgerPods returns the ledger's records of the named pods, or of all.
func (n *Node) LedgerPods(names ...string) []*adminpb.Pod {
	n.t.Helper()
	reply, err := n.Admin().ListPods(context.Background(), &adminpb.ListPodsRequest{})
	n.Must(err)
	return slices.DeleteFunc(reply.GetPods(), func(p *adminpb.Pod) bool { return !isNamed(p.GetName(), names) })
}

// LedgerPod returns all that the ledger has on a pod, or nil if it has nothing.
// Of several pods with that name it takes the newest.
func (n *Node) LedgerPod(name string) *adminpb.InspectPodResponse {
	n.t.Helper()
	pods := n.LedgerPods(name)
	if len(pods) == 0 {
		return nil
	}
	newest := slices.MaxFunc(pods, func(a, b *adminpb.Pod) int { return a.GetCreatedAt().AsTime().Compare(b.GetCreatedAt().AsTime()) })
	reply, err := n.Admin().InspectPod(context.Background(), &adminpb.InspectPodRequest{Pod: newest.GetUid()})
	n.Must(err)
	return reply
}
