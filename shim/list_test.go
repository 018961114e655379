package shim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/state"
)

var errBusy = status.Error(codes.Internal, "busy")

func TestTheFirstReplyThatLacksARecordHasItsTombstone(t *testing.T) {
	// Each asks in its own way, and counts what it is shown of the pod "lost".
	for name, count := range map[string]func(r *rig, sandbox, container string) int{
		"containers": func(r *rig, _, _ string) int { return len(r.kubelet.containers(nil)) - 1 },
		"sandboxes":  func(r *rig, _, _ string) int { return len(r.kubelet.sandboxes()) - 1 },
		"by label": func(r *rig, _, _ string) int {
			return len(r.kubelet.containers(&runtimeapi.ContainerFilter{LabelSelector: labels("lost")}))
		},
		"by sandbox": func(r *rig, sandbox, _ string) int {
			return len(r.kubelet.containers(&runtimeapi.ContainerFilter{PodSandboxId: sandbox[:12]}))
		},
		"streamed": func(r *rig, _, _ string) int {
			n, err := streamContainers(r.kubelet)
			check.Must(r.t, err)
			return n - 1
		},
		"status by prefix": func(r *rig, _, container string) int {
			s, err := r.kubelet.status(container[:12])
			check.Must(r.t, err)
			return int(s.GetExitCode()) - 2
		},
		"sandbox status": func(r *rig, sandbox, _ string) int {
			reply, err := r.kubelet.PodSandboxStatus(r.t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox})
			check.Must(r.t, err)
			return int(reply.GetStatus().GetState())
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			sandbox, container := r.finished("lost", 3)
			r.finished("kept", 0)
			r.kubelet.sees()
			r.runtime.Lose(sandbox, container)
			expect(t, "tombstones", 1, count(r, sandbox, container))
			r.restart()
			expect(t, "after a restart", "kept/main=0 lost/main=3", r.kubelet.sees())
			expect(t, "with no proxy", "kept/main=0", r.direct.sees())
		})
	}
}

func streamContainers(c client) (n int, err error) {
	stream, err := c.StreamContainers(c.t.Context(), &runtimeapi.StreamContainersRequest{})
	for err == nil {
		var batch *runtimeapi.StreamContainersResponse
		if batch, err = stream.Recv(); err == nil && len(batch.GetContainers()) == 0 {
			c.t.Error("an empty batch")
		}
		n += len(batch.GetContainers())
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func TestASandboxsContainerStatusesIncludeTombstones(t *testing.T) {
	r := newRig(t, func(r *rig) { r.runtime = fakeruntime.New("cri-o", "1.37.0") })
	sandbox, container := r.finished("pod", 3)
	r.kubelet.sees()
	r.runtime.Lose(container)
	reply, err := r.kubelet.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox})
	check.Must(t, err)
	if got := reply.GetContainersStatuses(); len(got) != 1 || got[0].GetExitCode() != 3 {
		t.Errorf("got %v", got)
	}
}

func TestOnlyNotFoundMakesARecordLost(t *testing.T) {
	r := newRig(t)
	r.finished("ended", 0)
	r.kubelet.start(r.kubelet.run(staticPod("live")), "live", "main")
	r.kubelet.sees()
	r.failOn("ContainerStatus", errBusy)
	r.runtime.SetAmnesia(true)

	listed := r.kubelet.containers(nil)
	if len(listed) != 1 || listed[0].GetLabels()["io.kubernetes.pod.uid"] != "ended" {
		t.Errorf("only the container that had ended may be shown, got %v", listed)
	}
	expect(t, "phase", "Running", r.pod("live").GetPhase())
}

func TestARuntimeThatListsNothingForAMomentWinsWhenItIsBack(t *testing.T) {
	r := newRig(t)
	r.kubelet.start(r.kubelet.run(staticPod("pod")), "pod", "main")
	r.runtime.SetAmnesia(true)
	expect(t, "meanwhile", "pod/main=255", r.kubelet.sees())
	r.runtime.SetAmnesia(false)
	expect(t, "after", "pod/main=running", r.kubelet.sees())
	expect(t, "phase", "Running", r.pod("pod").GetPhase())
}

func TestAFailedListFailsAndProvesNothing(t *testing.T) {
	r := newRig(t)
	for i := range 5 {
		r.finished(fmt.Sprint("pod", i), 0)
	}
	r.runtime.SetHook(func(_ context.Context, method, id string) error {
		if method == "StreamContainers" && id == "more" {
			r.stopRuntime()
		}
		return nil
	})
	if n, err := streamContainers(r.kubelet); status.Code(err) != codes.Unavailable || n > 2 {
		t.Errorf("got %d containers and %v", n, err)
	}
	expect(t, "records taken for lost", 0, r.logs.FilterMessage("lost").Len())
}

func TestAHungStatusDoesNotFailAList(t *testing.T) {
	r := newRig(t)
	container := r.kubelet.start(r.kubelet.run(staticPod("pod")), "pod", "main")
	r.runtime.SetHook(func(ctx context.Context, method, _ string) error {
		if method == "ContainerStatus" {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	r.runtime.Exit(container, 4)
	expect(t, "containers", 1, len(r.kubelet.containers(nil)))
	r.runtime.SetHook(nil)
	expect(t, "later", "pod/main=4", r.kubelet.sees())
}

func TestATombstoneSortsBeforeALaterRecordWhateverTheClockDid(t *testing.T) {
	for _, jump := range []time.Duration{-time.Hour, time.Hour} {
		r := newRig(t)
		old, _ := r.finished("pod", 1)
		r.runtime.Lose()
		r.runtime.JumpClock(jump)
		again := staticPod("pod")
		again.Metadata.Attempt = 1
		r.kubelet.run(again)
		got := r.kubelet.sandboxes()
		if len(got) != 2 || got[1].GetId() != old || got[1].GetCreatedAt() >= got[0].GetCreatedAt() {
			t.Errorf("after a jump of %v: %v", jump, got)
		}
	}
}

func TestAPodWhoseDirectoryHasGoneIsNotShown(t *testing.T) {
	r := newRig(t)
	dir := filepath.Join(r.cfg.KubeletRoot, "pods", "pod")
	check.Must(t, os.Mkdir(dir, 0o700))
	r.finished("pod", 0)
	r.kubelet.sees()
	r.runtime.Lose()
	expect(t, "before", "pod/main=0", r.kubelet.sees())
	check.Must(t, os.Remove(dir))
	expect(t, "after", "", r.kubelet.sees())
	r.kubelet.run(staticPod("pod"))
	expect(t, "new lives", 1, r.logs.FilterMessage("new life").Len())
}

func TestTheProxyLearnsWithNoClientAndThenWritesNothing(t *testing.T) {
	r := newRig(t)
	check.Must(t, os.Mkdir(filepath.Join(r.cfg.KubeletRoot, "pods", "pod"), 0o700))
	container := r.direct.start(r.direct.run(staticPod("pod")), "pod", "main")
	check.Eventually(t, "adoption", func() bool { return r.pod("pod").GetPhase() == "Running" })
	r.runtime.Exit(container, 5)
	check.Eventually(t, "the exit", func() bool { return r.pod("pod").GetPhase() == "Stopped" })
	r.runtime.Lose()
	r.kubelet.sandboxes()
	expect(t, "after a prune", "pod/main=5", r.kubelet.sees())

	r.server.observer.RefreshAll()
	r.server.ledger.Flush()
	commits, _ := r.server.ledger.Health()
	lines := r.logs.Len()
	for range 20 {
		r.kubelet.sandboxes()
		r.kubelet.sees()
		r.server.observer.RefreshAll()
		r.server.reconciler.Turn(t.Context(), "pod")
	}
	r.server.ledger.Flush()
	later, _ := r.server.ledger.Health()
	expect(t, "commits", commits, later)
	expect(t, "log lines", lines, r.logs.Len())
}

func TestEventsAreHeardOnlyWhereTheyAreBroadcast(t *testing.T) {
	r := newRig(t, func(r *rig) { r.runtime = fakeruntime.New("containerd", "v2.0.0") })
	container := r.kubelet.start(r.kubelet.run(staticPod("pod")), "pod", "main")
	check.Eventually(t, "a listener", func() bool { return r.runtime.Listeners() == 1 })
	r.failOn("ListContainers", errBusy)
	r.runtime.Exit(container, 0)
	check.Eventually(t, "the exit", func() bool { return r.pod("pod").GetPhase() == "Stopped" })

	old := newRig(t)
	old.direct.run(staticPod("pod"))
	check.Eventually(t, "a relist", func() bool {
		return old.pod("pod") != nil && old.logs.FilterMessage("connected to the runtime").Len() > 0
	})
	expect(t, "listeners on containerd 1.7", 0, old.runtime.Listeners())
}

func TestTombstonesNeverPushAListPastTheKubeletsLimit(t *testing.T) {
	r := newRig(t)
	for i := range 20 {
		_, err := r.kubelet.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{
			Config: staticPod(fmt.Sprint("pod", i)), RuntimeHandler: strings.Repeat("x", 1<<20-1000*i),
		})
		check.Must(t, err)
	}
	r.runtime.Lose()
	listed := func() int {
		reply, err := r.kubelet.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{}, grpc.MaxCallRecvMsgSize(kubeletLimit))
		check.Must(t, err)
		return len(reply.GetItems())
	}
	const room = state.MaxTombstoneBytes >> 20
	check.Eventually(t, "the largest to be evicted", func() bool { return listed() == room && r.logs.FilterMessage("evicted").Len() == 20-room })
	expect(t, "tombstones of the largest", 0, r.pod("pod0").GetTombstones())
	expect(t, "tombstones of the smallest", 1, r.pod("pod19").GetTombstones())
	check.Eventually(t, "these megabytes to be written", func() bool { return r.server.ledger.Sync() == nil })
}

func TestLargeAnnotationsPushOutNoTombstone(t *testing.T) {
	r := newRig(t)
	r.finished("small", 0)
	for i := range 40 {
		pod := staticPod(fmt.Sprint("pod", i))
		pod.Annotations["large"] = strings.Repeat("x", 250<<10)
		r.kubelet.run(pod)
	}
	r.kubelet.sees()
	r.runtime.Lose()
	check.Eventually(t, "every tombstone", func() bool { return len(r.kubelet.sandboxes()) == 41 && r.pod("pod39").GetTombstones() == 1 })
	r.server.reconciler.Evict()
	expect(t, "evictions", 0, r.logs.FilterMessage("evicted").Len())
	expect(t, "the small pod", "small/main=0", r.kubelet.sees())
}
