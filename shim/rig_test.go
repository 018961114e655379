package shim

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	logs "go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/internal/service"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// rig is the proxy in front of an in-memory runtime, on real sockets and files.
type rig struct {
	t           testing.TB
	cfg         service.Setup
	root        string // the kubelet's
	runtime     *fakeruntime.Runtime
	stopRuntime func()
	server      *Server
	stop        func()
	logs        *logs.ObservedLogs
	processes   *state.Processes // if set, what each search finds
	// Each client has a connection of its own, and the proxy takes the first for the kubelet's.
	kubelet, other, direct client
	admin                  adminpb.AdminClient
}

func expect[T comparable](t testing.TB, what string, want, got T) {
	t.Helper()
	if want != got {
		t.Fatalf("%s: want %v, got %v", what, want, got)
	}
}

// testConfig keeps everything in a folder whose path is short enough for sockets.
func testConfig(t testing.TB) service.Setup {
	dir, err := os.MkdirTemp("", "shim")
	check.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	check.Must(t, os.MkdirAll(filepath.Join(dir, "kubelet", "pods"), 0o700))
	return service.Setup{Version: "test", Log: zap.NewNop(), Process: noProcess{}, Config: config.Config{
		Listen: filepath.Join(dir, "proxy.sock"), RuntimeEndpoint: filepath.Join(dir, "runtime.sock"),
		StateDir: filepath.Join(dir, "state"), KubeletRoot: filepath.Join(dir, "kubelet"),
		ReclaimGrace: time.Hour, Retention: time.Hour, Mode: config.Enforce,
	}}
}

type noProcess struct{ service.Process }

func (noProcess) Describe(*adminpb.StatusResponse) {}

// newRig uses a runtime with no events, so that a test decides what the proxy gets to see.
func newRig(t testing.TB, options ...func(*rig)) *rig {
	r := &rig{t: t, cfg: testConfig(t), runtime: fakeruntime.New("containerd", "v1.7.0")}
	core, logged := logs.New(zap.DebugLevel)
	r.cfg.Log, r.logs = zap.New(core), logged
	for _, option := range options {
		option(r)
	}
	if r.runtime != nil {
		r.startRuntime()
	}
	r.direct = r.connect(r.cfg.RuntimeEndpoint)
	r.start()
	return r
}

func (r *rig) startRuntime() {
	var err error
	r.stopRuntime, err = r.runtime.Serve(r.cfg.RuntimeEndpoint)
	check.Must(r.t, err)
	r.t.Cleanup(r.stopRuntime)
}

func (r *rig) start(sockets ...*os.File) {
	server, err := New(r.cfg)
	check.Must(r.t, err)
	callers := make(chan state.Caller, 1)
	callers <- "kubelet"
	close(callers)
	server.peers.identify = func(*net.UnixConn) state.Caller {
		if r.cfg.Store != nil { // a kubelet then makes new connections
			return "kubelet"
		}
		return <-callers
	}
	// The node has one kubelet, which calls the proxy and uses the root that it had at first.
	r.root = cmp.Or(r.root, r.cfg.KubeletRoot)
	usesRoot := r.root == r.cfg.KubeletRoot
	lookAtNode := server.observer.Look
	server.observer.Cgroups = func() (*cgroups.Tree, error) { return cgroups.Open(r.root) }
	server.observer.Look = func() (observe.Looker, func()) {
		look, done := lookAtNode()
		return func(uid string) state.Observation {
			node := look(uid)
			node.Kubelet = state.Kubelet{State: state.KubeletConnected, Process: "kubelet", UsesRoot: usesRoot}
			return node
		}, done
	}
	if r.processes != nil {
		server.observer.Search = func(context.Context, *state.Pod, string) state.Processes { return *r.processes }
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Run(ctx, sockets) }()
	r.server, r.stop = server, sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(r.stop)

	r.kubelet = r.connect(r.cfg.Listen)
	_, err = adminpb.NewAdminClient(r.kubelet.conn).Status(ctx, &adminpb.StatusRequest{})
	check.Must(r.t, err)
	r.other = r.connect(r.cfg.Listen)
	r.admin = adminpb.NewAdminClient(r.other.conn)
}

func (r *rig) restart() {
	r.stop()
	check.Must(r.t, r.kubelet.conn.Close())
	check.Must(r.t, r.other.conn.Close())
	r.start()
}

func (r *rig) connect(socket string) client {
	conn, err := cri.Dial(socket)
	check.Must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return client{runtimeapi.NewRuntimeServiceClient(conn), conn, r.t}
}

func (r *rig) pod(name string) *adminpb.Pod {
	r.t.Helper()
	reply, err := r.admin.InspectPod(r.t.Context(), &adminpb.InspectPodRequest{Pod: name})
	if status.Code(err) != codes.NotFound {
		check.Must(r.t, err)
	}
	return reply.GetPod()
}

// finished runs a static pod to its end, and returns its sandbox and container.
func (r *rig) finished(name string, code int32) (sandbox, container string) {
	sandbox = r.kubelet.run(staticPod(name))
	container = r.kubelet.start(sandbox, name, "main")
	r.runtime.Exit(container, code)
	_, err := r.kubelet.StopPodSandbox(r.t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	check.Must(r.t, err)
	return sandbox, container
}

// failOn makes the runtime fail a method.
func (r *rig) failOn(method string, err error) {
	r.runtime.SetHook(func(_ context.Context, called, _ string) error {
		if called == method {
			return err
		}
		return nil
	})
}

func labels(uid string) map[string]string { return map[string]string{"io.kubernetes.pod.uid": uid} }

// plainPod is a crictl user's. Its UID is its name.
func plainPod(name string) *runtimeapi.PodSandboxConfig {
	return &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Uid: name, Namespace: "ns", Name: name}, Labels: labels(name), Annotations: map[string]string{},
		Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "/shared"},
	}
}

func staticPod(name string) *runtimeapi.PodSandboxConfig {
	config := plainPod(name)
	config.Annotations["kubernetes.io/config.source"] = "file"
	return config
}

type client struct {
	runtimeapi.RuntimeServiceClient
	conn *grpc.ClientConn
	t    testing.TB
}

func (c client) tryRun(config *runtimeapi.PodSandboxConfig) (string, error) {
	reply, err := c.RunPodSandbox(c.t.Context(), &runtimeapi.RunPodSandboxRequest{Config: config})
	return reply.GetPodSandboxId(), err
}

func (c client) run(config *runtimeapi.PodSandboxConfig) string {
	c.t.Helper()
	id, err := c.tryRun(config)
	check.Must(c.t, err)
	return id
}

func (c client) tryCreate(sandbox, uid, name string) (string, error) {
	reply, err := c.CreateContainer(c.t.Context(), &runtimeapi.CreateContainerRequest{
		PodSandboxId: sandbox,
		Config:       &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: name}, Labels: labels(uid), LogPath: "/" + name},
	})
	return reply.GetContainerId(), err
}

func (c client) start(sandbox, uid, name string) string {
	c.t.Helper()
	id, err := c.tryCreate(sandbox, uid, name)
	check.Must(c.t, err)
	_, err = c.StartContainer(c.t.Context(), &runtimeapi.StartContainerRequest{ContainerId: id})
	check.Must(c.t, err)
	return id
}

func (c client) sandboxes() []*runtimeapi.PodSandbox {
	c.t.Helper()
	reply, err := c.ListPodSandbox(c.t.Context(), &runtimeapi.ListPodSandboxRequest{})
	check.Must(c.t, err)
	return reply.GetItems()
}

func (c client) containers(filter *runtimeapi.ContainerFilter) []*runtimeapi.Container {
	c.t.Helper()
	reply, err := c.ListContainers(c.t.Context(), &runtimeapi.ListContainersRequest{Filter: filter})
	check.Must(c.t, err)
	return reply.GetContainers()
}

func (c client) status(id string) (*runtimeapi.ContainerStatus, error) {
	reply, err := c.ContainerStatus(c.t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	return reply.GetStatus(), err
}

// sees describes every container as "UID/NAME=EXIT CODE" or with its state, the way a kubelet learns it.
func (c client) sees() string {
	c.t.Helper()
	var words []string
	for _, listed := range c.containers(nil) {
		s, err := c.status(listed.GetId())
		check.Must(c.t, err)
		end := strings.ToLower(strings.TrimPrefix(s.GetState().String(), "CONTAINER_"))
		if s.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
			end = fmt.Sprint(s.GetExitCode())
		}
		words = append(words, s.GetLabels()["io.kubernetes.pod.uid"]+"/"+s.GetMetadata().GetName()+"="+end)
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func modeOf(observe bool) string {
	return map[bool]string{true: config.Observe, false: config.Enforce}[observe]
}
