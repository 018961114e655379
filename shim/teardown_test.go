package shim

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
)

func (r *rig) wide(name string, containers int) (sandbox string, ids []string) {
	sandbox = r.kubelet.run(staticPod(name))
	for i := range containers {
		ids = append(ids, r.kubelet.start(sandbox, name, fmt.Sprint(i)))
	}
	return sandbox, ids
}

func TestOneHungStopHoldsUpNoSiblingAndNoOtherPod(t *testing.T) {
	r := newRig(t)
	sandbox, ids := r.wide("stuck", 4)
	giveUp := make(chan struct{})
	r.runtime.SetHook(func(_ context.Context, method, id string) error {
		if method == "StopContainer" && id == ids[0] {
			<-giveUp
			return errBusy
		}
		return nil
	})
	result := make(chan error)
	go func() {
		_, err := r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
		result <- err
	}()
	check.Eventually(t, "the siblings to stop", func() bool { return r.kubelet.sees() == "stuck/0=running stuck/1=137 stuck/2=137 stuck/3=137" })

	r.finished("neighbour", 0)
	if _, err := r.kubelet.tryCreate(sandbox, "stuck", "late"); err == nil || !strings.Contains(err.Error(), "being stopped") {
		t.Errorf("a container in a sandbox that is being stopped: got %v", err)
	}
	close(giveUp)
	expect(t, "the caller's error", errBusy.Error(), fmt.Sprint(<-result))
}

func TestASandboxsContainersAreStoppedAndRemovedAllAtOnce(t *testing.T) {
	const containers = 16
	r := newRig(t)
	sandbox, _ := r.wide("pod", containers)
	// No call returns until all have arrived.
	arrived := map[string]*sync.WaitGroup{"StopContainer": {}, "RemoveContainer": {}}
	for _, group := range arrived {
		group.Add(containers)
	}
	r.runtime.SetHook(func(_ context.Context, method, _ string) error {
		if group := arrived[method]; group != nil {
			group.Done()
			group.Wait()
		}
		return nil
	})
	_, err := r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	check.Must(t, err)
	_, err = r.kubelet.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox})
	check.Must(t, err)
	expect(t, "containers", "", r.kubelet.sees())
}

func TestOnCRIOAStopIsForwardedAsItIs(t *testing.T) {
	r := newRig(t, func(r *rig) { r.runtime = fakeruntime.New("cri-o", "1.37.0") })
	sandbox, _ := r.wide("pod", 2)
	r.failOn("StopPodSandbox", errBusy)
	_, err := r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	expect(t, "code", codes.Internal, status.Code(err))
	expect(t, "containers", "pod/0=running pod/1=running", r.kubelet.sees())
}

func TestTheProxyAnswersAStopOrRemovalOfATombstone(t *testing.T) {
	r := newRig(t)
	sandbox, container := r.finished("pod", 0)
	r.runtime.Lose()
	stop := &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox}
	_, err := r.direct.StopPodSandbox(t.Context(), stop)
	expect(t, "with no proxy", codes.NotFound, status.Code(err))

	_, err = r.other.StopPodSandbox(t.Context(), stop) // before the loss is known
	check.Must(t, err)
	r.other.sees()
	_, err = r.other.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: container[:8]})
	check.Must(t, err)
	_, err = r.other.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox[:8]})
	check.Must(t, err)
	expect(t, "other clients", "", r.other.sees())
	expect(t, "the kubelet's sandboxes", 1, len(r.kubelet.sandboxes()))

	_, err = r.kubelet.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox})
	check.Must(t, err)
	expect(t, "the kubelet's containers", "", r.kubelet.sees())
}

func TestARemovalLearnsTheExitCodeFirst(t *testing.T) {
	r := newRig(t)
	_, ids := r.wide("pod", 1)
	r.runtime.Exit(ids[0], 9)
	_, err := r.other.RemoveContainer(t.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: ids[0]})
	check.Must(t, err)
	expect(t, "containers", "pod/0=9", r.kubelet.sees())
}
