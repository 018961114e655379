package shim

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func TestARefusalNamesThePodAndTheWayOutAndNeverReachesTheRuntime(t *testing.T) {
	r := newRig(t)
	pod := plainPod("once")
	pod.Annotations["cri-ledger.io/run-once"] = "true"
	sandbox := r.other.run(pod)
	r.runtime.Exit(r.other.start(sandbox, "once", "main"), 0)
	_, err := r.direct.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	check.Must(t, err)

	pod.Metadata.Attempt = 1
	_, err = r.other.tryRun(pod)
	expect(t, "code", codes.FailedPrecondition, status.Code(err))
	for _, want := range []string{"ns/once", "Succeeded by run-once", "cri-ledger forget once"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %q", want, err)
		}
	}
	_, err = r.other.tryCreate(sandbox, "once", "again")
	expect(t, "code", codes.FailedPrecondition, status.Code(err))
	expect(t, "sandboxes in the runtime", 1, len(r.direct.sandboxes()))

	_, err = r.admin.ForgetPod(t.Context(), &adminpb.ForgetPodRequest{Pod: "once"})
	check.Must(t, err)
	r.other.sees()
	r.other.run(pod)
}

func TestTheValveOpensForAKubeletThatSawTheEvidence(t *testing.T) {
	r := newRig(t)
	sandbox, _ := r.finished("pod", 0)
	r.runtime.Lose()
	refusals := 0
	for ; refusals < 10; refusals++ {
		if _, err := r.kubelet.tryRun(staticPod("pod")); err == nil {
			break
		}
		_, err := r.kubelet.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox})
		check.Must(t, err)
		r.kubelet.sees()
	}
	expect(t, "refusals", 3, refusals)
	expect(t, "openings", 1, r.logs.FilterMessage("let through").Len())
}

func TestAStartThatFailedIsNoRun(t *testing.T) {
	r := newRig(t)
	container, err := r.kubelet.tryCreate(r.kubelet.run(staticPod("pod")), "pod", "main")
	check.Must(t, err)
	r.failOn("StartContainer", errBusy)
	_, err = r.kubelet.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: container})
	expect(t, "error", errBusy.Error(), err.Error())
	r.runtime.Lose()
	expect(t, "containers", "", r.kubelet.sees())
	r.kubelet.run(staticPod("pod"))
}

func TestAStartThatOutlivesItsDeadlineIsARun(t *testing.T) {
	r := newRig(t, withMetrics)
	container, err := r.kubelet.tryCreate(r.kubelet.run(staticPod("pod")), "pod", "main")
	check.Must(t, err)
	ctx, leave := context.WithTimeout(t.Context(), 3*time.Second)
	defer leave()
	r.runtime.SetHook(func(ctx context.Context, method, _ string) error {
		if method == "StartContainer" {
			leave()
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
	_, err = r.kubelet.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: container})
	expect(t, "code", codes.Canceled, status.Code(err))
	check.Eventually(t, "the proxy to give the call up", func() bool {
		_, text := r.get("/metrics")
		return strings.Contains(text, `method="StartContainer"} 1`)
	})
	expect(t, "while the runtime is still at it", "pod/main=created", r.kubelet.sees())
	r.runtime.Lose(container)
	expect(t, "after a prune", "pod/main=255", r.kubelet.sees())
}

func TestASandboxWithNoUIDIsForwardedAndNotTracked(t *testing.T) {
	r := newRig(t)
	r.other.start(r.other.run(plainPod("")), "", "main")
	expect(t, "containers", "/main=running", r.other.sees())
	expect(t, "pods", 0, len(r.server.ledger.Pods()))
}

func TestObserveModeChangesNothingAndTellsWhatItWouldDo(t *testing.T) {
	r := newRig(t, func(r *rig) { r.cfg.Mode, r.cfg.ReclaimGrace = config.Observe, 0 })
	sandbox, container := r.finished("pod", 0)
	r.kubelet.sees()
	r.runtime.Lose()
	expect(t, "containers", "", r.kubelet.sees())
	expect(t, "tombstones that would be shown", 1, min(1, r.pod("pod").GetTombstones()))
	_, err := r.kubelet.status(container)
	expect(t, "status", codes.NotFound, status.Code(err))
	_, err = r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	expect(t, "stop", codes.NotFound, status.Code(err))
	r.kubelet.run(staticPod("pod"))
	expect(t, "refusals", 1, r.logs.FilterMessage("refused").Len())

	r.other.run(plainPod("sealed"))
	_, err = r.admin.SealPod(t.Context(), &adminpb.SealPodRequest{Pod: "sealed"})
	check.Must(t, err)
	check.Eventually(t, "the note", func() bool { return r.logs.FilterMessage("reclaimed").Len() == 1 })
	for _, s := range r.direct.sandboxes() {
		expect(t, "state", runtimeapi.PodSandboxState_SANDBOX_READY, s.GetState())
	}
}

// Lists race with every stage of a pod's life, and must neither lose an exit
// code nor take a start through the proxy for a bypass.
func TestPodsComeAndGoUnderConstantListing(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	var listers, workers sync.WaitGroup
	for range 2 {
		listers.Go(func() {
			for ctx.Err() == nil {
				_, _ = r.kubelet.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
				_, _ = r.kubelet.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
			}
		})
	}
	const pods = 40
	for i := range int32(pods) {
		workers.Go(func() {
			sandbox, _ := r.finished(fmt.Sprint("pod", i), i)
			if _, err := r.other.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox}); err != nil {
				t.Error(err)
			}
		})
	}
	workers.Wait()
	cancel()
	listers.Wait()
	seen := strings.Fields(r.kubelet.sees())
	expect(t, "containers", pods, len(seen))
	for _, word := range seen {
		var pod, code int
		if _, err := fmt.Sscanf(word, "pod%d/main=%d", &pod, &code); err != nil || pod != code {
			t.Errorf("%s: %v", word, err)
		}
	}
	expect(t, "what other clients see", "", r.other.sees())
	expect(t, "bypasses", 0, r.logs.FilterMessage("bypassed").Len())
}
