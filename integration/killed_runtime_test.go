//go:build slow

package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const netnsDir = "/run/netns/"

// forgotten is what containerd did just before it was killed and had no time
// to record. No CRI call shows or undoes it, so the soak must allow for it.
type forgotten struct {
	// namespaces are mounts of network namespaces that no sandbox names.
	namespaces []string
}

// resume starts a runtime that was killed, and takes stock.
func (f *forgotten) resume(n *node.Node) {
	strays := n.Mounts(netnsDir)
	n.Resume(node.Runtime)
	for _, sandbox := range n.Direct().Sandboxes() {
		request := &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId(), Verbose: true}
		reply, _ := n.Direct().PodSandboxStatus(context.Background(), request) // one that has just been removed names none
		strays = slices.DeleteFunc(strays, func(mount string) bool { return strings.Contains(reply.GetInfo()["info"], filepath.Base(mount)) })
	}
	for _, mount := range n.Mounts(netnsDir) {
		if slices.Contains(strays, mount) && !slices.Contains(f.namespaces, mount) {
			f.namespaces = append(f.namespaces, mount)
		}
	}
}

func TestSoakAllowsForANamespaceThatAStockRuntimeForgets(t *testing.T) {
	n := node.Start(t, node.Config{})
	n.StartRuntime()
	n.Direct().RunSandbox(node.SandboxConfig("bystander"))
	var f forgotten
	tries := 0
	n.Await("a kill to come between the mount and its record", func() bool {
		tries++
		client, before := n.Direct(), len(n.Mounts(netnsDir))
		request := &runtimeapi.RunPodSandboxRequest{Config: node.SandboxConfig(fmt.Sprint("pod", tries))}
		ctx, over := context.WithCancel(t.Context())
		go func() {
			defer over()
			_, _ = client.RunPodSandbox(ctx, request) // the kill fails it
		}()
		for ctx.Err() == nil && len(n.Mounts(netnsDir)) == before {
			runtime.Gosched()
		}
		n.Kill(node.Runtime)
		<-ctx.Done()
		f.resume(n)
		return len(f.namespaces) > 0
	})
	n.Direct().StopSandboxes()
	n.Direct().Prune()
	expect(t, "the network namespaces with no sandbox left", n.Mounts(netnsDir), f.namespaces)
}
