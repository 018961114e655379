package shim

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/internal/service"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func TestABadStartNamesItsCauseInOneLine(t *testing.T) {
	listenAt := func(t *testing.T, path string) {
		listener, err := net.Listen("unix", path)
		check.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
	}
	for name, c := range map[string]struct {
		spoil func(*testing.T, *service.Setup)
		want  string
	}{
		"scheme":           {func(_ *testing.T, c *service.Setup) { c.RuntimeEndpoint = "tcp://localhost:1" }, `scheme "tcp"`},
		"long path":        {func(_ *testing.T, c *service.Setup) { c.Listen += strings.Repeat("x", 100) }, "too long"},
		"runtime's socket": {func(_ *testing.T, c *service.Setup) { c.Listen = "unix://" + c.RuntimeEndpoint }, "the runtime's own socket"},
		"link to ours":     {func(t *testing.T, c *service.Setup) { check.Must(t, os.Symlink(c.Listen, c.RuntimeEndpoint)) }, "the runtime's own socket"},
		"live socket":      {func(t *testing.T, c *service.Setup) { listenAt(t, c.Listen) }, "in use"},
		"plain file":       {func(t *testing.T, c *service.Setup) { check.Must(t, os.WriteFile(c.Listen, nil, 0o600)) }, "not a socket"},
		"state directory":  {func(_ *testing.T, c *service.Setup) { c.StateDir = filepath.Join(os.DevNull, "state") }, "state directory"},
		"second instance":  {func(t *testing.T, c *service.Setup) { c.StateDir = newRig(t).cfg.StateDir }, "another cri-ledger"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := testConfig(t)
			c.spoil(t, &cfg)
			before, _ := os.Lstat(cfg.Listen)
			if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("want one line with %q, got %v", c.want, err)
			}
			if after, _ := os.Lstat(cfg.Listen); before != nil && !os.SameFile(before, after) {
				t.Error("what stood at the listen path was replaced")
			}
		})
	}
}

func TestAStaleSocketIsReplacedByOneThatOnlyItsOwnerCanUse(t *testing.T) {
	r := newRig(t, func(r *rig) {
		stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.cfg.Listen})
		check.Must(t, err)
		stale.SetUnlinkOnClose(false)
		check.Must(t, stale.Close())
	})
	info, err := os.Stat(r.cfg.Listen)
	check.Must(t, err)
	expect(t, "mode", 0o600, info.Mode().Perm())
}

func TestCallsFailWhileTheRuntimeIsDownAndWorkWhenItIsBack(t *testing.T) {
	r := newRig(t, func(r *rig) { r.runtime = nil })
	list := func() codes.Code {
		_, err := r.kubelet.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
		return status.Code(err)
	}
	reported := func() bool {
		reply, err := r.admin.Status(t.Context(), &adminpb.StatusRequest{})
		check.Must(t, err)
		return reply.GetRuntimeError() != ""
	}
	r.runtime = fakeruntime.New("containerd", "v1.7.0")
	for _, name := range []string{"first", "second"} {
		expect(t, "a list with no runtime", codes.Unavailable, list())
		check.Eventually(t, "the fault to be reported", reported)
		r.startRuntime()
		check.Eventually(t, "the runtime", func() bool { return list() == codes.OK })
		r.finished(name, 0)
		r.runtime.Lose()
		r.kubelet.sees()
		r.stopRuntime()
	}
}

func TestShutdownLetsACallInFlightFinish(t *testing.T) {
	r := newRig(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	r.runtime.SetHook(func(_ context.Context, method, _ string) error {
		if method == "RunPodSandbox" {
			close(arrived)
			<-release
		}
		return nil
	})
	events, err := r.kubelet.GetContainerEvents(t.Context(), &runtimeapi.GetEventsRequest{})
	check.Must(t, err)
	check.Eventually(t, "the event stream", func() bool { return r.runtime.Listeners() == 1 })
	result := make(chan error)
	go func() {
		_, err := r.kubelet.tryRun(staticPod("slow"))
		result <- err
	}()
	<-arrived
	go r.stop()

	_, err = events.Recv()
	expect(t, "the end of the event stream", codes.Unavailable, status.Code(err))
	close(release)
	check.Must(t, <-result)
	r.restart()
	expect(t, "pod", "slow", r.pod("slow").GetName())
}
