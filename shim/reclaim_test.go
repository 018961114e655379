package shim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/reconcile"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

func noGrace(r *rig) { r.cfg.ReclaimGrace = 0 }

// deletable runs a static pod, and returns how the kubelet would end its life.
func (r *rig) deletable(name string) (sandbox, container string, remove func()) {
	dir := filepath.Join(r.cfg.KubeletRoot, "pods", name)
	check.Must(r.t, os.Mkdir(dir, 0o700))
	sandbox = r.kubelet.run(staticPod(name))
	return sandbox, r.kubelet.start(sandbox, name, "main"), func() { check.Must(r.t, os.Remove(dir)) }
}

// deletedWith makes a pod of the API server's that has ended and that the kubelet has dropped, and whose directory still has these files.
func (r *rig) deletedWith(name string, files map[string]string) (dir string) {
	dir = filepath.Join(r.cfg.KubeletRoot, "pods", name)
	check.Must(r.t, os.Mkdir(dir, 0o700))
	config := plainPod(name)
	config.Annotations["kubernetes.io/config.source"] = string(state.FromAPI)
	container := r.kubelet.start(r.kubelet.run(config), name, "main")
	for file, text := range files {
		check.Must(r.t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		check.Must(r.t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	r.runtime.Exit(container, 0)
	r.server.observer.Step(name, state.Deleted{})
	return dir
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (r *rig) awaitHeld(name, part string) {
	r.t.Helper()
	check.Eventually(r.t, name+" to hold "+part, func() bool { return strings.Contains(strings.Join(r.pod(name).GetHeld(), "\n"), part) })
}

func TestAGonePodIsLeftAloneWhileItRunsAndExpiresOnceReclaimed(t *testing.T) {
	r := newRig(t, noGrace, func(r *rig) { r.cfg.Retention = 0 })
	_, container, remove := r.deletable("runs")
	_, canary, removeCanary := r.deletable("canary")
	remove()
	r.runtime.Exit(canary, 0)
	removeCanary()
	check.Eventually(t, "the canary to expire", func() bool { return r.pod("canary") == nil })
	expect(t, "gone", true, r.pod("runs").GetGone())
	expect(t, "containers", "runs/main=running", r.direct.sees())

	r.runtime.Exit(container, 0)
	check.Eventually(t, "the pod to expire", func() bool { return r.pod("runs") == nil })
	expect(t, "sandboxes", 0, len(r.direct.sandboxes()))
}

func TestAStepThatFailsIsRetriedAndHoldsUpNoOtherPod(t *testing.T) {
	r := newRig(t, noGrace)
	stuck, container, remove := r.deletable("stuck")
	r.runtime.SetHook(func(_ context.Context, method, id string) error {
		if method == "RemovePodSandbox" && id == stuck {
			return errBusy
		}
		return nil
	})
	r.runtime.Exit(container, 0)
	remove()
	r.awaitHeld("stuck", "containers: sandbox "+stuck[:13]+": "+errBusy.Error())

	_, container, remove = r.deletable("next")
	r.runtime.Exit(container, 0)
	remove()
	check.Eventually(t, "the next pod", func() bool { return r.pod("next").GetReclaimed() })

	r.runtime.SetHook(nil)
	check.Eventually(t, "the retry", func() bool { return r.pod("stuck").GetReclaimed() })
	expect(t, "warnings", 1, r.logs.FilterMessage("cannot reclaim yet").Len())
}

func TestASandboxThatWillNotStopKeepsNoVolume(t *testing.T) {
	for name, stop := range map[string]func(context.Context) error{
		"fails": func(context.Context) error { return errBusy },
		"hangs": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, noGrace)
			var stops atomic.Int32
			r.runtime.SetHook(func(ctx context.Context, method, _ string) error {
				if strings.HasSuffix(method, "PodSandbox") && method != "RunPodSandbox" && method != "ListPodSandbox" {
					stops.Add(1)
					return stop(ctx)
				}
				return nil
			})
			const secret = "/volumes/kubernetes.io~secret/key/file"
			dir := r.deletedWith("job", map[string]string{secret: "hunter2"})
			check.Eventually(t, "the secret to go", func() bool { return !exists(dir + secret) })
			r.awaitHeld("job", "sandboxes: sandbox")
			if pod := r.pod("job"); pod.GetReclaimed() || len(pod.GetStuck()) == 0 || name == "hangs" && stops.Load() != 1 {
				t.Errorf("after %d stops: %v", stops.Load(), pod)
			}
		})
	}
}

func TestWhatKeepsAGonePodsDirectoryIsRemovedOrNamed(t *testing.T) {
	const volData = "/volumes/kubernetes.io~csi/data/vol_data.json"
	r := newRig(t, noGrace)
	dir := r.deletedWith("cut", map[string]string{volData: ""})
	check.Eventually(t, "the damaged file's pod", func() bool { return r.pod("cut").GetReclaimed() })
	expect(t, "its volume's folder", false, exists(filepath.Dir(dir+volData)))
	expect(t, "left of it", 0, len(r.pod("cut").GetLeft()))

	dir = r.deletedWith("copied", map[string]string{volData: `{"specVolID": "other", "driverName": "d", "volumeHandle": "h"}`})
	r.awaitHeld("copied", "csi volume data: its vol_data.json is another volume's")
	expect(t, "stuck, and the file is there", true, len(r.pod("copied").GetStuck()) == 1 && exists(dir+volData))

	dir = r.deletedWith("sound", map[string]string{volData: `{"specVolID": "data", "driverName": "d", "volumeHandle": "h"}`})
	check.Eventually(t, "the sound file's pod", func() bool { return r.pod("sound").GetReclaimed() })
	expect(t, "left to the kubelet", "[csi volume data] true", fmt.Sprint(r.pod("sound").GetLeft(), exists(dir+volData)))
	check.Must(t, os.RemoveAll(filepath.Dir(dir+volData)))
	check.Eventually(t, "the kubelet's part to show", func() bool { return len(r.pod("sound").GetLeft()) == 0 })
}

func TestAPodThatTheKubeletHasCleanedUpWaitsForNoGrace(t *testing.T) {
	r := newRig(t, withMetrics)
	const scratch = "/volumes/kubernetes.io~empty-dir/scratch/file"
	dirty := r.deletedWith("dirty", map[string]string{scratch: "data"})
	r.deletedWith("clean", nil)
	for _, sandbox := range r.kubelet.sandboxes() {
		_, err := r.kubelet.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()})
		check.Must(t, err)
	}
	check.Eventually(t, "the clean pod", func() bool { return r.logs.FilterField(zap.String("detail", "all was gone already")).Len() == 1 })
	expect(t, "the other pod is left alone", true, !r.pod("dirty").GetReclaimed() && exists(dirty+scratch))
	r.expectMetrics(`reclaimed_pods_total{result="already_gone"} 1`, `given_back_total{step="volumes"} 0`)

	r.cfg.ReclaimGrace = 0
	r.restart()
	check.Eventually(t, "the other pod", func() bool { return r.logs.FilterField(zap.String("detail", "gave back [volumes]")).Len() == 1 })
	r.expectMetrics(`reclaimed_pods_total{result="given_back"} 1`, `reclaimed_pods_total{result="already_gone"} 0`, `given_back_total{step="volumes"} 1`)
}

func TestNothingIsReclaimedUnlessTheRuntimeConfirms(t *testing.T) {
	r := newRig(t, noGrace)
	sandbox, container, remove := r.deletable("pod")
	r.runtime.Exit(container, 0)
	r.kubelet.sees()
	r.failOn("ListContainers", errBusy)
	r.direct.start(sandbox, "pod", "unseen")
	remove()
	r.awaitHeld("pod", "the runtime must confirm")
	r.runtime.SetHook(nil)
	r.awaitHeld("pod", "a container runs")
	expect(t, "containers", "pod/main=0 pod/unseen=running", r.direct.sees())
}

func TestPodsAreReclaimedInParallelUpToTheBound(t *testing.T) {
	r := newRig(t, noGrace)
	var inFlight, most atomic.Int32
	release := make(chan struct{})
	r.runtime.SetHook(func(_ context.Context, method, _ string) error {
		if method == "StopPodSandbox" {
			most.Store(max(most.Load(), inFlight.Add(1)))
			<-release
			inFlight.Add(-1)
		}
		return nil
	})
	for i := range 2 * reconcile.Workers {
		name := fmt.Sprint("pod", i)
		r.other.run(plainPod(name))
		_, err := r.admin.SealPod(t.Context(), &adminpb.SealPodRequest{Pod: name})
		check.Must(t, err)
	}
	check.Eventually(t, "a full pool", func() bool { return inFlight.Load() >= reconcile.Workers })
	close(release)
	check.Eventually(t, "all pods", func() bool { return r.logs.FilterMessage("reclaimed").Len() == 2*reconcile.Workers })
	if most.Load() > reconcile.Workers {
		t.Errorf("%d pods at once", most.Load())
	}
	for _, s := range r.direct.sandboxes() {
		expect(t, "a terminal pod's sandbox, which stays", runtimeapi.PodSandboxState_SANDBOX_NOTREADY, s.GetState())
	}
}

func TestAWrongKubeletRootMakesNoPodGoneAndIsReported(t *testing.T) {
	for name, root := range map[string]func(*testing.T) string{
		"missing": func(t *testing.T) string { return t.TempDir() },
		"another": func(t *testing.T) string { return testConfig(t).KubeletRoot },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, noGrace)
			r.deletable("pod")
			r.cfg.KubeletRoot = root(t)
			r.restart()
			check.Eventually(t, "the warning", func() bool { return r.logs.FilterMessageSnippet("--kubelet-root").Len() == 1 })
			reply, err := r.admin.Status(t.Context(), &adminpb.StatusRequest{})
			check.Must(t, err)
			if sources := reply.GetSources(); sources[len(sources)-1].GetSynced() || r.pod("pod").GetGone() {
				t.Errorf("sources %v, pod %v", sources, r.pod("pod"))
			}
		})
	}
}

func TestForgetAndSealNeedForceWhileAContainerRuns(t *testing.T) {
	r := newRig(t)
	sandbox, _, _ := r.deletable("pod")
	_, err := r.admin.ForgetPod(t.Context(), &adminpb.ForgetPodRequest{Pod: "ns/pod"})
	expect(t, "forget", codes.FailedPrecondition, status.Code(err))
	_, err = r.admin.SealPod(t.Context(), &adminpb.SealPodRequest{Pod: "po"})
	expect(t, "seal", codes.FailedPrecondition, status.Code(err))
	r.kubelet.start(sandbox, "pod", "second")

	_, err = r.admin.SealPod(t.Context(), &adminpb.SealPodRequest{Pod: "pod", Force: true})
	check.Must(t, err)
	_, err = r.kubelet.tryCreate(sandbox, "pod", "third")
	expect(t, "a start after the seal", codes.FailedPrecondition, status.Code(err))
	_, err = r.admin.ForgetPod(t.Context(), &adminpb.ForgetPodRequest{Pod: "pod", Force: true})
	check.Must(t, err)
	r.kubelet.start(sandbox, "pod", "third")
}
