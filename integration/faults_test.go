package integration

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
)

func TestCallsGoOnWhileTheLedgersDiskFails(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.StartRuntime()
	n.Run("mkdir", "-p", node.StateDir)
	n.Run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", node.StateDir)
	n.StartProxy()
	filler := node.StateDir + "/filler"
	for _, fault := range []struct {
		name, reported string
		begin, end     func(*node.Node)
	}{
		{
			"full", "no space left",
			func(n *node.Node) { n.Succeeds("dd", "if=/dev/zero", "of="+filler, "bs=4k") },
			func(n *node.Node) { n.Run("rm", filler) },
		},
		{
			"read-only", "read-only file system",
			func(n *node.Node) {
				n.Kill(node.Proxy) // a file system with a file open for writing stays writable
				n.Run("mount", "-o", "remount,ro", node.StateDir)
				n.Resume(node.Proxy)
			},
			func(n *node.Node) { n.Run("mount", "-o", "remount,rw", node.StateDir) },
		},
	} {
		t.Run(fault.name, func(t *testing.T) {
			n := n.With(t)
			fault.begin(n)
			client, config := n.CRI(n.Socket()), node.SandboxConfig(fault.name)
			config.Annotations = map[string]string{"needs-new-pages": strings.Repeat("x", 64<<10)}
			container := client.RunContainer(client.RunSandbox(config), config, "main", "exit 7")
			n.Await("the exit", func() bool { return exitCode(client, container) == 7 })
			expectIn(t, "the ledger's error", proxyStatus(n).GetLedgerError(), fault.reported)
			n.Direct().Prune()
			expect(t, "the exit code from memory", exitCode(client, container), 7)

			fault.end(n)
			n.Await("the disk", func() bool { return proxyStatus(n).GetLedgerError() == "" })
			n.Restart(node.Proxy)
			expect(t, "the exit code from disk", exitCode(client, container), 7)
			expect(t, "ledgers set aside", len(proxyStatus(n).GetSetAside()), 0)
		})
	}
}

// exitCode is -1 for a container that has not exited or is not shown.
func exitCode(c node.CRI, id string) int32 {
	reply, _ := c.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if reply.GetStatus().GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
		return -1
	}
	return reply.GetStatus().GetExitCode()
}

// crashRig is the real binary, on a node's real mounts and cgroups, before an
// in-memory runtime that kills it at a chosen call.
type crashRig struct {
	*node.Node
	runtime *fakeruntime.Runtime
	client  node.CRI
}

func startCrashRig(t *testing.T) crashRig {
	n := node.Start(t, protected)
	r := crashRig{n, fakeruntime.New("containerd", "v1.7.0"), n.CRI(n.Socket())}
	n.Run("mkdir", "-p", node.KubeletRoot+"/pods")
	stop, err := r.runtime.Serve(n.Path("/run/fake.sock"))
	n.Must(err)
	t.Cleanup(stop)
	n.StartAPIServer()
	n.Run("sh", "-c", `echo '{"apiVersion":"v1","kind":"Node","metadata":{"name":"`+node.Name+`"}}' | kubectl create -f -`)
	n.StartProxy("--runtime-endpoint", "/run/fake.sock", "--kubeconfig", node.KubeletKubeconfig, "--reclaim-grace", "0s")
	return r
}

// crashAt kills the proxy when the runtime gets its nth call of a method, and
// starts it again once act is over. The call takes effect only if lands is set.
func (r crashRig) crashAt(method string, nth int, lands bool, act func()) {
	var (
		mu      sync.Mutex
		process = r.Process(node.Proxy)
	)
	r.runtime.SetHook(func(ctx context.Context, called, _ string) error {
		mu.Lock()
		defer mu.Unlock()
		if called != method {
			return nil
		}
		if nth--; nth != 0 {
			return nil
		}
		_ = process.Kill() // the wait below fails if this did
		if <-ctx.Done(); lands {
			return nil
		}
		return ctx.Err()
	})
	act()
	r.Await("the crash at "+method, func() bool { return !r.Running(node.Proxy) })
	r.runtime.SetHook(nil)
	r.Resume(node.Proxy)
}

// create makes a Never pod in the API server, and its sandbox and container as a kubelet would.
func (r crashRig) create(name string) (config *runtimeapi.PodSandboxConfig, container string) {
	r.Create(node.NewPod(name, never, ""))
	config = node.SandboxConfig(name)
	config.Metadata.Uid = uidOf(r.Node, name)
	config.Annotations = map[string]string{"kubernetes.io/config.source": "api"}
	config.Linux.CgroupParent = "/kubepods/pod" + config.GetMetadata().GetUid()
	r.Await("the spec of "+name, func() bool { return r.LedgerPod(name).GetRestartPolicy() != "" })
	reply, err := r.client.CreateContainer(context.Background(), &runtimeapi.CreateContainerRequest{
		PodSandboxId: r.client.RunSandbox(config),
		Config:       &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: name}},
	})
	r.Must(err)
	return config, reply.GetContainerId()
}

func (r crashRig) start(container string) error {
	_, err := r.client.StartContainer(context.Background(), &runtimeapi.StartContainerRequest{ContainerId: container})
	return err
}

func (r crashRig) running(name string) (config *runtimeapi.PodSandboxConfig, container string) {
	config, container = r.create(name)
	r.Must(r.start(container))
	return config, container
}

func (r crashRig) mayRunAgain(config *runtimeapi.PodSandboxConfig) bool {
	_, err := r.client.RunPodSandbox(context.Background(), &runtimeapi.RunPodSandboxRequest{Config: config})
	return err == nil
}

func TestACrashAtAnyPointLosesNothing(t *testing.T) {
	t.Parallel()
	rig := startCrashRig(t)
	ctx := context.Background()
	play := func(name string, story func(*testing.T, crashRig, string)) {
		t.Run(name, func(t *testing.T) {
			r := rig
			r.Node = rig.With(t)
			r.client = r.CRI(r.Socket())
			story(t, r, name)
		})
	}

	play("before-the-intent", func(t *testing.T, r crashRig, name string) {
		config, _ := r.create(name)
		r.Restart(node.Proxy)
		r.runtime.Lose()
		expect(t, "a pod that never ran may run", r.mayRunAgain(config), true)
	})
	play("after-the-intent", func(t *testing.T, r crashRig, name string) {
		config, container := r.create(name)
		r.crashAt("StartContainer", 1, true, func() { _ = r.start(container); r.runtime.Lose() })
		expect(t, "the exit code", exitCode(r.client, container), 255)
		expect(t, "a pod that may have run may run", r.mayRunAgain(config), false)
	})
	play("after-an-intent-that-came-to-nothing", func(t *testing.T, r crashRig, name string) {
		config, container := r.create(name)
		r.crashAt("StartContainer", 1, false, func() { _ = r.start(container) })
		r.client.Containers()
		r.runtime.Lose()
		expect(t, "a pod that never ran may run", r.mayRunAgain(config), true)
	})
	play("before-the-exit", func(t *testing.T, r crashRig, name string) {
		_, container := r.running(name)
		r.crashAt("ContainerStatus", 1, false, func() { r.runtime.Exit(container, 3); exitCode(r.client, container) })
		expect(t, "the exit code", exitCode(r.client, container), 3)
	})
	play("after-the-exit", func(t *testing.T, r crashRig, name string) {
		_, container := r.running(name)
		r.runtime.Exit(container, 3)
		r.client.Containers()
		expect(t, "the exit code at first", exitCode(r.client, container), 3)
		r.Kill(node.Proxy)
		r.runtime.Lose()
		r.Resume(node.Proxy)
		expect(t, "the exit code", exitCode(r.client, container), 3)
	})
	play("after-a-stop", func(t *testing.T, r crashRig, name string) {
		_, container := r.running(name)
		r.crashAt("StopContainer", 1, true, func() { _, _ = r.client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container}) })
		expect(t, "the exit code", exitCode(r.client, container), 137)
		expect(t, "the phase", r.LedgerPod(name).GetPod().GetPhase(), "Stopped")
	})
	for name, lands := range map[string]bool{"after-a-removal": true, "after-a-removal-that-came-to-nothing": false} {
		play(name, func(t *testing.T, r crashRig, name string) {
			_, container := r.running(name)
			r.runtime.Exit(container, 3)
			r.crashAt("RemoveContainer", 1, lands, func() {
				_, _ = r.client.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container})
			})
			r.client.Containers()
			r.runtime.Lose()
			expect(t, "the removal is honoured", exitCode(r.client, container) == -1, lands)
			expect(t, "the reason", r.LedgerPod(name).GetPod().GetReason(), "container "+name+" exited with code 3")
		})
	}

	// Each step of reclaiming begins with a list of the pod's sandboxes.
	type point struct {
		method string
		nth    int
		lands  bool
	}
	for i, at := range []point{
		{"ListPodSandbox", 1, false}, {"StopPodSandbox", 1, false}, {"StopPodSandbox", 1, true},
		{"ListPodSandbox", 2, false}, {"RemovePodSandbox", 1, false}, {"RemovePodSandbox", 1, true},
		{"ListPodSandbox", 3, false}, {"ListPodSandbox", 4, false},
	} {
		play(fmt.Sprintf("reclaim%d-%s", i, strings.ToLower(at.method)), func(t *testing.T, r crashRig, name string) {
			config, container := r.running(name)
			uid := config.GetMetadata().GetUid()
			r.Run("sh", "-ec", fmt.Sprintf(`mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s; touch %[1]s/data
				for procs in /sys/fs/cgroup/cgroup.procs /sys/fs/cgroup/*/cgroup.procs; do
					if [ -e $procs ]; then mkdir -p ${procs%%/*}%[2]s; break; fi
				done`, emptyDir(uid, "scratch"), config.GetLinux().GetCgroupParent()))
			r.ForceDelete(name)
			r.Await("the pod to be gone", func() bool { return r.LedgerPod(name).GetPod().GetGone() })
			held := func() int { return len(r.Mounts(uid)) + len(r.Cgroups(uid)) + len(r.VolumeFiles(uid)) }
			expect(t, "things held", held(), 3)

			r.client.Sandboxes() // so that the proxy makes no list of its own for a while
			r.crashAt(at.method, at.nth, at.lands, func() { r.runtime.Exit(container, 0); exitCode(r.client, container) })
			awaitReclaimed(r.Node, name)
			expect(t, "things held", held(), 0)
			_, err := os.Stat(r.Path(podDir(uid)))
			r.Must(err)
		})
	}
}
