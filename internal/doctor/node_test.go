package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const (
	containerdSocket = "run/containerd/containerd.sock"
	proxySocket      = "run/cri-ledger/cri-ledger.sock"
	proxyLink        = "run/cri-ledger/" + crioSuffix
)

// testNode is a node's files and sockets in a temporary directory.
type testNode struct {
	Node
	t *testing.T
	// calls is what the next proxy tells.
	calls *adminpb.ListCallsResponse
}

func newNode(t *testing.T) *testNode {
	// t.TempDir is named for the test, and too long for a socket.
	root, err := os.MkdirTemp("", "doctor")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	n := &testNode{t: t, Node: Node{Root: root, Version: "v1", Patience: time.Second}}
	n.Config = config.Config{
		Listen: n.path(proxySocket), StateDir: n.path("state"), KubeletRoot: n.path("kubelet"),
		Mode: config.Enforce, NodeName: "host",
	}
	n.write("kubelet/pods/.keep", "")
	return n
}

func (n *testNode) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *testNode) path(name string) string { return filepath.Join(n.Root, name) }

func (n *testNode) create(name string) string {
	n.must(os.MkdirAll(filepath.Dir(n.path(name)), 0o700))
	return n.path(name)
}

// write makes a file, with the node's root in place of each $.
func (n *testNode) write(name, text string) {
	n.must(os.WriteFile(n.create(name), []byte(strings.ReplaceAll(text, "$", n.Root+"/")), 0o600))
}

func (n *testNode) kubelet(args ...string) {
	n.write("proc/7/comm", "kubelet\n")
	n.write("proc/7/cmdline", strings.Join(append([]string{"/usr/bin/kubelet", "--root-dir=$kubelet"}, args...), "\x00")+"\x00")
}

func (n *testNode) kubeletAt(socket string, args ...string) {
	n.kubelet(append(args, "--container-runtime-endpoint", "unix://$"+socket)...)
}

func (n *testNode) serve(socket string, register func(*grpc.Server)) {
	listener, err := net.Listen("unix", n.create(socket))
	n.must(err)
	n.must(os.Chmod(n.path(socket), 0o600))
	server := grpc.NewServer()
	register(server)
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
}

func (n *testNode) takePort() (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	n.must(err)
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

type fakeRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	name string
}

func (r fakeRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: r.name, RuntimeVersion: "9.9"}, nil
}

func (n *testNode) runtime(name, socket string) {
	n.serve(socket, func(s *grpc.Server) { runtimeapi.RegisterRuntimeServiceServer(s, fakeRuntime{name: name}) })
}

type fakeProxy struct {
	adminpb.UnimplementedAdminServer
	status *adminpb.StatusResponse
	called bool
	pods   []*adminpb.Pod
	calls  *adminpb.ListCallsResponse
}

func (p fakeProxy) ListCalls(context.Context, *adminpb.ListCallsRequest) (*adminpb.ListCallsResponse, error) {
	return p.calls, nil
}

func (p fakeProxy) ListPods(_ context.Context, request *adminpb.ListPodsRequest) (*adminpb.ListPodsResponse, error) {
	unwanted := func(pod *adminpb.Pod) bool { return request.GetOnlyStuck() && len(pod.GetStuck()) == 0 }
	return &adminpb.ListPodsResponse{Pods: slices.DeleteFunc(slices.Clone(p.pods), unwanted)}, nil
}

func (p fakeProxy) Status(context.Context, *adminpb.StatusRequest) (*adminpb.StatusResponse, error) {
	status := proto.CloneOf(p.status)
	// A kubelet that has left did call once.
	status.KubeletSeenAt = timestamppb.New(time.Now().Add(-time.Hour))
	if p.called {
		status.KubeletSeenAt = timestamppb.Now()
	}
	return status, nil
}

// proxy serves a healthy status with the given changes, as if a kubelet called it or not.
func (n *testNode) proxy(called bool, changes *adminpb.StatusResponse, pods ...*adminpb.Pod) {
	status := &adminpb.StatusResponse{Version: "v1", Mode: config.Enforce, StateDir: n.Config.StateDir, KubeletRoot: n.Config.KubeletRoot}
	for _, socket := range []string{containerdSocket, crioSuffix} {
		if _, err := os.Stat(n.path(socket)); err == nil {
			status.RuntimeEndpoint = n.path(socket)
		}
	}
	running := n.Config
	running.RuntimeEndpoint = cmp.Or(changes.GetRuntimeEndpoint(), status.GetRuntimeEndpoint())
	running.Mode = cmp.Or(changes.GetMode(), running.Mode)
	status.Settings = running.Settings()
	proto.Merge(status, changes)
	n.serve(proxySocket, func(s *grpc.Server) {
		adminpb.RegisterAdminServer(s, fakeProxy{status: status, called: called, pods: pods, calls: n.calls})
	})
	n.must(os.Symlink(n.Config.Listen, n.create(proxyLink)))
}

// problems returns the findings that are not OK, with $ for the node's root. It
// leaves out cgroups and the disk, which no temporary directory can stand in for.
func (n *testNode) problems() (lines []string) {
	for _, f := range n.Examine(n.t.Context()) {
		if (f.Level == OK) != (f.Advice == "") {
			n.t.Errorf("%+v: want advice for each problem, and for nothing else", f)
		}
		if f.Level != OK && f.Topic != "cgroups" && f.Topic != "disk" {
			line := fmt.Sprintf("%s %s: %s -> %s", f.Level, f.Topic, f.Fact, f.Advice)
			lines = append(lines, strings.ReplaceAll(line, n.Root+"/", "$"))
		}
	}
	return lines
}
