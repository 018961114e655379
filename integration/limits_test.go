//go:build slow

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// memoryCap is less than the tombstones below would take if nothing bounded them.
const memoryCap = 512 << 20

// TestLimitsHoldUnderAMemoryCap needs no node: the runtime is in memory.
func TestLimitsHoldUnderAMemoryCap(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "limits")
	must(err)
	defer os.RemoveAll(dir)
	runtime := fakeruntime.New("containerd", "v1.7.0")
	stop, err := runtime.Serve(filepath.Join(dir, "runtime.sock"))
	must(err)
	defer stop()
	binary, err := programs.Product()
	must(err)
	log, err := os.Create(filepath.Join(dir, "log"))
	must(err)
	defer log.Close()
	proxy := exec.Command(binary, "serve", "--config", os.DevNull, "--listen", filepath.Join(dir, "proxy.sock"),
		"--runtime-endpoint", filepath.Join(dir, "runtime.sock"), "--state-dir", dir, "--kubelet-root", dir, "--reclaim-grace", "1h")
	proxy.Stderr = log
	must(proxy.Start())
	defer func() { _, _ = proxy.Process.Kill(), proxy.Wait() }()
	must(unix.Prlimit(proxy.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil))

	conn, err := cri.Dial(filepath.Join(dir, "proxy.sock"))
	must(err)
	defer conn.Close()
	client, admin, ctx := runtimeapi.NewRuntimeServiceClient(conn), adminpb.NewAdminClient(conn), t.Context()
	_, err = admin.Status(ctx, &adminpb.StatusRequest{}, grpc.WaitForReady(true))
	must(err)
	made := 0
	// flood runs pods, has the runtime lose them, and waits for the proxy to be within its limits again.
	flood := func(pods, size int, within func() bool) {
		var group errgroup.Group
		group.SetLimit(4)
		for range pods {
			made++
			config := node.SandboxConfig(fmt.Sprint("pod", made))
			config.Linux.CgroupParent = "/shared"
			group.Go(func() error {
				_, err := client.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config, RuntimeHandler: strings.Repeat("x", size)})
				return err
			})
		}
		must(group.Wait())
		runtime.Lose()
		if !node.Within(node.Patience, within) {
			t.Fatalf("past its limits after %d pods", made)
		}
	}
	listed := func() int {
		reply, err := client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{}, grpc.MaxCallRecvMsgSize(16<<20))
		must(err)
		return len(reply.GetItems())
	}
	tracked := func() int {
		reply, err := admin.ListPods(ctx, &adminpb.ListPodsRequest{})
		must(err)
		return len(reply.GetPods())
	}

	const large = 256 << 10 // in a field that is not trimmed
	for made*large < memoryCap {
		flood(64, large, func() bool { return listed() < state.MaxTombstoneBytes/large })
	}
	for made < state.MaxPods*11/10 {
		flood(1000, 1, func() bool { return listed() > 0 && tracked() <= state.MaxPods*19/20 })
	}
	_, err = admin.InspectPod(ctx, &adminpb.InspectPodRequest{Pod: "default/pod1"})
	expect(t, "the oldest pod", status.Code(err), codes.NotFound)
	_, err = admin.InspectPod(ctx, &adminpb.InspectPodRequest{Pod: fmt.Sprint("default/pod", made)})
	expect(t, "the newest pod", status.Code(err), codes.OK)

	huge := make(cri.Raw, cri.MaxMessage+1)
	err = conn.Invoke(ctx, runtimeapi.RuntimeService_ExecSync_FullMethodName, &huge, &cri.Raw{}, grpc.MaxCallSendMsgSize(2*cri.MaxMessage))
	expect(t, "a message past the limit", status.Code(err), codes.ResourceExhausted)

	lines, err := os.ReadFile(log.Name())
	must(err)
	expectIn(t, "the log", string(lines), "too many on this node", "too many pods in the ledger")
	memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.Process.Pid))
	must(err)
	_, peak, _ := strings.Cut(string(memory), "VmHWM:")
	t.Logf("%d pods; resident at the peak: %s kB", made, strings.Fields(peak)[0])
}
