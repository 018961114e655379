package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// simulation is a node for the work that no real runtime can be made to do, or not in time.
type simulation struct {
	*node.Node
	t node.T
}

func newSimulation(t node.T) simulation {
	return simulation{node.Start(t, node.Config{Protected: true}), t}
}

// proxy is the real program in front of a runtime in memory, which has the residents running.
type proxy struct {
	*node.Node
	name, socket, stateDir string
	runtime                *fakeruntime.Runtime
	client, direct         node.CRI
	admin                  adminpb.AdminClient
	resident               string
	pods                   atomic.Int64
}

func (s simulation) newProxy(name, stateDir string) *proxy {
	p := &proxy{Node: s.Node, name: name, socket: "/run/" + name + ".sock", stateDir: stateDir, runtime: fakeruntime.New("in-memory", "1")}
	stop, err := p.runtime.Serve(s.Path(p.socket + ".runtime"))
	s.Must(err)
	s.t.Cleanup(stop)
	p.client, p.direct, p.admin = s.CRI(p.socket), s.CRI(p.socket+".runtime"), adminpb.NewAdminClient(s.Conn(p.socket))
	p.launch()
	for range residents {
		p.resident = p.start(p.client, 2).containers[0]
	}
	return p
}

func (p *proxy) launch(flags ...string) {
	p.StartDaemon(p.name, func() bool {
		_, err := p.admin.Status(context.Background(), &adminpb.StatusRequest{})
		return err == nil
	}, p.ProxyCommand(append([]string{
		"--listen", p.socket, "--runtime-endpoint", p.socket + ".runtime", "--state-dir", p.stateDir, "--reclaim-grace", "0s",
	}, flags...)...)...)
}

func (p *proxy) start(by node.CRI, containers int) pod {
	config := node.SandboxConfig(fmt.Sprintf("pod-%028d", p.pods.Add(1)))
	config.Linux.CgroupParent = "/shared"
	return start(by, config, containers, node.Forever)
}

// churn takes pods through their whole lives, four at a time.
func (p *proxy) churn(pods int) {
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range pods / 4 {
				pod := p.start(p.client, 1)
				p.runtime.Exit(pod.containers[0], 0)
				pod.stop(p.Node, p.client)
				pod.remove(p.Node, p.client)
			}
		})
	}
	workers.Wait()
}

func (p *proxy) awaitArchived() {
	p.Await("the gone pods to be archived", func() bool { return p.count(&adminpb.ListPodsRequest{WithoutArchive: true}) == residents })
}

func (p *proxy) count(request *adminpb.ListPodsRequest) int {
	reply, err := p.admin.ListPods(context.Background(), request)
	p.Must(err)
	return len(reply.GetPods())
}

func (p *proxy) relist() { _, _ = p.client.Sandboxes(), p.client.Containers() }
