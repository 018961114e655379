package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// While holdFile exists, a slowed runc writes its shim's PID there and does not return.
const (
	holdFile = "/run/hold"
	slowRunc = `#!/bin/sh
%[1]s "$@" || exit
case " $* " in *" %[2]s "*) if [ -e %[3]s ]; then echo $PPID $$ >%[3]s; fi; while [ -e %[3]s ]; do sleep 0.05; done ;; esac
`
)

// slowDownRunc has holdFile hold one of runc's commands, and returns the real runc.
func slowDownRunc(n *node.Node, command string) string {
	runc, err := os.Readlink(n.Path(node.Bin, "runc"))
	n.Must(err)
	n.WriteFile(node.Bin+"/runc", fmt.Sprintf(slowRunc, runc, command, holdFile))
	n.Run("chmod", "+x", node.Bin+"/runc")
	return runc
}

var startEnded = regexp.MustCompile(`(RunPodSandbox|StartContainer) for .* (failed|returns)`)

// cutShort cancels starts until containerd abandons the task of one, and returns
// its id. The moment is between the shim's answer to containerd's request for a
// task and its answer to the next. next prepares a start and returns the call.
func cutShort(n *node.Node, next func() func(context.Context) error) (id string) {
	ended := func() int { return len(startEnded.FindAllString(n.Log(node.Runtime), -1)) }
	roundTrip := func() { n.CRI(n.Socket()).Sandboxes() }
	n.Await("a start to be cut short", func() bool {
		start, tasks, before := next(), createdTasks(n), ended()
		ctx, cancel := context.WithCancel(context.Background())
		n.WriteFile(holdFile, "")
		go func() { _ = start(ctx) }() // cancel fails it
		n.Await("runc to create the task", func() bool { return strings.HasSuffix(n.ReadFile(holdFile), "\n") })
		shim, runc, _ := strings.Cut(strings.TrimSpace(n.ReadFile(holdFile)), " ")

		// The shim answers only once the container's output has a reader.
		fifos, err := filepath.Glob(n.Path("/run/containerd/io.containerd.grpc.v1.cri/containers/*/io/*/*"))
		n.Must(err)
		for _, path := range fifos {
			if fifo, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil { // else its container has just ended
				defer fifo.Close()
			}
		}
		thaw := n.Freeze(node.Runtime)
		n.Run("rm", holdFile)
		n.Await("runc to return", func() bool { return !n.Exists("/proc/" + runc) })
		n.Run("sh", "-c", "kill -STOP "+shim)
		thaw()
		roundTrip()
		cancel()
		roundTrip()
		n.Run("sh", "-c", "kill -CONT "+shim)

		n.Await("the start to end", func() bool { return ended() > before })
		for task := range createdTasks(n) {
			if !tasks[task] {
				id = task
			}
		}
		return id != ""
	})
	return id
}

func createdTasks(n *node.Node) map[string]bool {
	ids := map[string]bool{}
	for line := range strings.Lines(n.Ctr("tasks", "list")) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[2] == "CREATED" {
			ids[fields[0]] = true
		}
	}
	return ids
}

func cutSandboxShort(n *node.Node, config *runtimeapi.PodSandboxConfig) string {
	client := n.Direct()
	return cutShort(n, func() func(context.Context) error {
		config.Metadata.Attempt++
		return func(ctx context.Context) error {
			_, err := client.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
			return err
		}
	})
}

func cutContainerShort(n *node.Node, pod barePod) string {
	client := n.Direct()
	return cutShort(n, func() func(context.Context) error {
		id := client.NewContainer(pod.sandbox, pod.config, nextCanary(), "true")
		return func(ctx context.Context) error {
			_, err := client.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id})
			return err
		}
	})
}

// leaveRemnants cuts a start short in each of three pods, and clears the first two
// away as far as CRI can. It returns what the node held with only the third, and
// the ids of what containerd keeps, by pod.
func leaveRemnants(t *testing.T, config node.Config, proxyFlags ...string) (n *node.Node, before node.Holdings, kept map[string]string) {
	n, client := startBare(t, config, proxyFlags...)
	slowDownRunc(n, "create")
	live := startBarePod(n, "live", "")
	cutContainerShort(n, live)
	before = n.Holdings()

	box := node.SandboxConfig("box")
	const uid = `a "UID", \ with a filter's syntax`
	box.Metadata.Uid, box.Labels, box.Linux.CgroupParent = uid, map[string]string{"io.kubernetes.pod.uid": uid}, live.cgroup
	kept = map[string]string{"box": cutSandboxShort(n, box), "job": cutContainerShort(n, startBareSandbox(n, "job", ""))}
	client.StopSandboxes("box", "job")
	client.Prune("box")
	_, err := client.RemoveContainer(t.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: kept["job"]})
	expectIn(t, "the error of the container's removal", fmt.Sprint(err), "cannot delete running task")
	version, err := client.Version(t.Context(), &runtimeapi.VersionRequest{})
	n.Must(err)
	if strings.HasPrefix(strings.TrimPrefix(version.GetRuntimeVersion(), "v"), "1.") {
		delete(kept, "box") // its stop has deleted the task
	}
	if n.Protected {
		n.Run(n.LedgerCommand("seal", "job")...)
	}
	return n, before, kept
}

func TestRemnantsOfStartsThatWereCutShortAreGivenBack(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	expectKept := func(t *testing.T, n *node.Node, kept map[string]string) {
		t.Helper()
		for pod, id := range kept {
			expect(t, pod+" has a task", createdTasks(n)[id], true)
			expect(t, "mounts of "+pod, len(n.Mounts(id+"/rootfs")), 1)
		}
	}
	t.Run("stock", func(t *testing.T) {
		n, _, kept := leaveRemnants(t, node.Config{})
		expect(t, "sandboxes of box", len(n.Direct().Sandboxes("box")), 0)
		expectKept(t, n, kept)
	})
	t.Run("observed", func(t *testing.T) {
		n, _, kept := leaveRemnants(t, protected, "--reclaim-grace", "0s", "--mode", "observe")
		for pod, id := range kept {
			awaitHeld(n, pod, "what containerd kept of "+map[string]string{"box": "sandbox ", "job": "container "}[pod]+id[:13])
		}
		expectKept(t, n, kept)
	})
	t.Run("protected", func(t *testing.T) {
		n, before, _ := leaveRemnants(t, protected, "--reclaim-grace", "0s")
		awaitReclaimed(n, "box")
		awaitReclaimed(n, "job")
		n.CRI(n.Socket()).Prune("job")
		node.Within(node.Patience, func() bool { return cmp.Equal(n.Holdings(), before) })
		expect(t, "what is held, the live pod's remnant included", n.Holdings(), before)
		expect(t, "the live pod runs", isRunning(n, "live"), true)
	})
}

func TestWhatOnlyLooksLikeRemnantsStays(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	n, _ := startBare(t, protected, "--reclaim-grace", "0s")
	pod := startBareSandbox(n, "pod", "")
	ofPod, byCRI := "--label=io.kubernetes.pod.uid="+pod.uid, "--label=io.cri-containerd.kind=container"
	n.Ctr("containers", "create", ofPod, node.Image, "not-of-cri")
	n.Ctr("containers", "create", ofPod+"0", byCRI, node.Image, "of-another-pod")
	n.Ctr("run", "--detach", "--null-io", ofPod, byCRI, node.Image, "runs", "sh", "-c", node.Forever)
	n.Restart(node.Proxy) // a pod whose whole life it has seen is not searched
	pod.remove(n)
	awaitHeld(n, "pod", "container runs: its task is RUNNING")
	expectIn(t, "the tasks", n.Ctr("tasks", "list"), "RUNNING")

	n.Ctr("containers", "create", ofPod, byCRI, node.Image, "made-since")
	n.Ctr("tasks", "kill", "--signal", "KILL", "runs")
	awaitReclaimed(n, "pod")
	expect(t, "containerd's containers", strings.Fields(n.Ctr("containers", "list", "--quiet")), []string{"made-since", "not-of-cri", "of-another-pod"})
}
