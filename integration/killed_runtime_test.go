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
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const netnsDir = "/run/netns/"

// forgotten is what containerd did just before it was killed and had no time
// to record. No CRI call shows or undoes it, so the soak must allow for it.
type forgotten struct {
	// namespaces are mounts of network namespaces that no sandbox names.
	namespaces []string
	// starts maps the id of each container that it has as created, though it had begun to start it, to its name.
	starts map[string]string
}

// resume starts a runtime that was killed, and takes stock.
func (f *forgotten) resume(n *node.Node) {
	strays, down := n.Mounts(netnsDir), time.Now()
	n.Resume(node.Runtime)
	if f.starts == nil {
		f.starts = map[string]string{}
	}
	for _, c := range n.Direct().Containers() {
		if c.GetState() != runtimeapi.ContainerState_CONTAINER_CREATED {
			continue
		}
		// A start begins by making the log.
		reply, _ := n.Direct().ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: c.GetId()}) // it may just have been removed
		if log := reply.GetStatus().GetLogPath(); log != "" && n.Exists(log) && c.GetCreatedAt() < down.UnixNano() {
			f.starts[c.GetId()] = c.GetMetadata().GetName()
		}
	}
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

func (f *forgotten) startsOf(container string) (count int) {
	for _, name := range f.starts {
		if name == container {
			count++
		}
	}
	return count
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

func TestSoakAllowsForAStartThatAStockRuntimeForgets(t *testing.T) {
	n := node.Start(t, node.Config{})
	n.StartRuntime()
	client, config := n.Direct(), node.SandboxConfig("pod")
	sandbox := client.RunSandbox(config)
	client.RunContainer(sandbox, config, "bystander", node.Forever)
	client.NewContainer(sandbox, config, "unstarted", "true")
	runc := slowDownRunc(n, "start")
	n.WriteFile(holdFile, "")

	id := client.NewContainer(sandbox, config, "job", "echo ran >/dev/shm/job")
	go func() { _, _ = client.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: id}) }() // the kill fails it
	n.Await("the container to run to its end", func() bool {
		return n.Exists(n.Mounts(sandbox + "/shm")[0]+"/job") && strings.Contains(n.Run(runc, "--root", "/run/containerd/runc/k8s.io", "state", id), `"stopped"`)
	})
	n.Kill(node.Runtime)
	n.Run("rm", holdFile)
	var f forgotten
	f.resume(n)
	expect(t, "the starts that it forgot", f.starts, map[string]string{id: "job"})
}
