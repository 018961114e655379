package main

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// sandbox points every setting into a new directory, so that no test meets the host's.
func sandbox(t *testing.T) (dir string) {
	// t.TempDir is named for the test, and too long for a socket.
	dir, err := os.MkdirTemp("", "cli")
	check.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	var text strings.Builder
	for _, key := range []string{"listen", "runtime-endpoint", "state-dir", "kubelet-root", "cni-cache-dir"} {
		text.WriteString(key + ": " + filepath.Join(dir, key) + "\n")
	}
	check.Must(t, os.WriteFile(filepath.Join(dir, "config"), []byte(text.String()), 0o600))
	t.Setenv("CRI_LEDGER_CONFIG", filepath.Join(dir, "config"))
	t.Setenv("NOTIFY_SOCKET", "")
	return dir
}

type buffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *buffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *buffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// command is one run of the program.
type command struct {
	stdout, stderr buffer
	interrupt      func()
	// exit waits for the end, and returns the exit code.
	exit func() int
}

func start(t *testing.T, args ...string) *command {
	ctx, cancel := context.WithCancel(t.Context())
	c := &command{interrupt: cancel}
	code := make(chan int, 1)
	go func() { code <- cmdline.Run(ctx, newApp(), args, &c.stdout, &c.stderr) }()
	c.exit = sync.OnceValue(func() int { return <-code })
	t.Cleanup(func() { c.exit() })
	return c
}

func (c *command) wantExit(t *testing.T, want int) *command {
	t.Helper()
	if code := c.exit(); code != want {
		t.Fatalf("exit code %d, want %d\n%s%s", code, want, &c.stdout, &c.stderr)
	}
	return c
}

func succeeds(t *testing.T, args ...string) (stdout string) {
	t.Helper()
	return start(t, args...).wantExit(t, 0).stdout.String()
}

// fails checks for one line on standard error, and nothing on standard output.
func fails(t *testing.T, args ...string) (stderr string) {
	t.Helper()
	c := start(t, args...).wantExit(t, 1)
	if c.stdout.String() != "" || strings.Count(c.stderr.String(), "\n") != 1 {
		t.Errorf("%q: want one line of error, got:\n%s%s", args, &c.stdout, &c.stderr)
	}
	return c.stderr.String()
}

// fakeProxy serves the admin API from a list of pods. It knows a pod by its name or UID.
type fakeProxy struct {
	adminpb.UnimplementedAdminServer
	t      *testing.T
	socket string
	server *grpc.Server

	mu     sync.Mutex
	pods   []*adminpb.Pod
	detail *adminpb.InspectPodResponse
	mode   string
	sealed bool
	// runtimeError is in the status. calls, incidents and log are what those methods return.
	runtimeError string
	calls        *adminpb.ListCallsResponse
	incidents    *adminpb.ListIncidentsResponse
	log          string
	looks        int
}

func newProxy(t *testing.T, pods ...*adminpb.Pod) *fakeProxy {
	p := &fakeProxy{t: t, socket: filepath.Join(sandbox(t), "listen"), pods: pods, detail: &adminpb.InspectPodResponse{}}
	p.start()
	return p
}

func (p *fakeProxy) start() {
	listener, err := net.Listen("unix", p.socket)
	check.Must(p.t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.looks++
		return handle(ctx, req)
	}))
	adminpb.RegisterAdminServer(server, p)
	go func() { _ = server.Serve(listener) }()
	p.server = server
	p.t.Cleanup(server.Stop)
}

func (p *fakeProxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *fakeProxy) set(pods ...*adminpb.Pod) { p.change(func() { p.pods = pods }) }

// awaitLooks waits until two more calls have come, which shows that the first did not end the command.
func (p *fakeProxy) awaitLooks() {
	p.change(func() { p.looks = 0 })
	check.Eventually(p.t, "the command to look twice", func() (done bool) {
		p.change(func() { done = p.looks >= 2 })
		return done
	})
}

func (p *fakeProxy) find(name string, force bool) (*adminpb.Pod, error) {
	i := slices.IndexFunc(p.pods, func(pod *adminpb.Pod) bool { return pod.GetName() == name || pod.GetUid() == name })
	switch {
	case i < 0:
		return nil, status.Errorf(codes.NotFound, "no pod %s", name)
	case p.pods[i].GetPhase() == "Running" && !force:
		return nil, status.Error(codes.FailedPrecondition, "it runs; use --force")
	}
	return p.pods[i], nil
}

func (p *fakeProxy) Status(context.Context, *adminpb.StatusRequest) (*adminpb.StatusResponse, error) {
	return &adminpb.StatusResponse{Mode: p.mode, RuntimeError: p.runtimeError}, nil
}

func (p *fakeProxy) ListPods(context.Context, *adminpb.ListPodsRequest) (*adminpb.ListPodsResponse, error) {
	return &adminpb.ListPodsResponse{Pods: p.pods}, nil
}

func (p *fakeProxy) InspectPod(_ context.Context, req *adminpb.InspectPodRequest) (reply *adminpb.InspectPodResponse, err error) {
	reply = proto.CloneOf(p.detail)
	reply.Pod, err = p.find(req.GetPod(), true)
	return reply, err
}

func (p *fakeProxy) ForgetPod(_ context.Context, req *adminpb.ForgetPodRequest) (*adminpb.ForgetPodResponse, error) {
	pod, err := p.find(req.GetPod(), req.GetForce())
	return &adminpb.ForgetPodResponse{Pod: pod}, err
}

func (p *fakeProxy) SealPod(_ context.Context, req *adminpb.SealPodRequest) (*adminpb.SealPodResponse, error) {
	pod, err := p.find(req.GetPod(), req.GetForce())
	reply := &adminpb.SealPodResponse{Pod: pod, AlreadySealed: p.sealed}
	p.sealed = p.sealed || err == nil
	return reply, err
}

var (
	backup = &adminpb.Pod{
		Uid: "0123456789abcdef", Namespace: "batch", Name: "backup", Phase: "Succeeded",
		Reason: "all done", ReasonCode: "Completed", Source: "spec", Origin: "api", Reclaimed: true, Terminal: true, Drained: true, Tombstones: 2, Refusals: 1,
	}
	stuck = &adminpb.Pod{Uid: "u2", Namespace: "batch", Name: "stuck", Phase: "Failed", Gone: true, Terminal: true, Holds: []*adminpb.Hold{{Code: "StepFailed", Subject: "volumes", Detail: "busy"}}}
	web   = &adminpb.Pod{Uid: "u3", Namespace: "shop", Name: "web", Phase: "Running", Active: true}
)

func TestBadUsage(t *testing.T) {
	newProxy(t, backup)
	for args, want := range map[string]string{
		"pod":                             `unknown command "pod"; the nearest is "pods"`,
		"banana":                          `unknown command "banana"; see cri-ledger --help`,
		"pods --colour":                   `unknown flag "colour"; see cri-ledger pods --help`,
		"wait --drained -n batch":         "--drained is about the whole node",
		"enable --mode loud":              `--mode: "loud" is not one of`,
		"serve --keep-logs 1GiB":          `--keep-logs: "1GiB" is not a size of up to 16MiB`,
		"help nothing":                    "nothing",
		"--verbose":                       `unknown flag "verbose"`,
		"pods --namespce a":               "the nearest is --namespace",
		"pods -qx":                        `unknown flag "x"`,
		"pods backup":                     `unexpected argument "backup"`,
		"pods -o xml":                     `--output: "xml" is not one of table, wide, json, yaml`,
		"pods -q -o json":                 "cannot be used together",
		"pods --phase Done":               `--phase: "Done" is not one of Pending,`,
		"pods --name (":                   "--name: error parsing regexp",
		"pods --endpoint tcp://localhost": "--endpoint: ",
		"inspect":                         "inspect takes one POD",
		"inspect backup -o":               "flag needs an argument",
		"forget a b":                      "forget takes one POD",
		"wait":                            "either one POD or --all",
		"wait backup --all":               "either one POD or --all",
		"wait backup -n batch":            "--namespace needs --all",
		"wait backup --for ever":          `--for: "ever" is not one of reclaimed, terminal`,
		"wait backup --timeout 30":        `--timeout: "30" is not a duration`,
		"completion csh":                  "one of bash, zsh, fish",
	} {
		check.Contains(t, fails(t, strings.Fields(args)...), want)
	}
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	check.Contains(t, succeeds(t), "Examples:")
	for _, name := range cmdline.CommandNames(newApp()) {
		_, examples, _ := strings.Cut(succeeds(t, name, "operand", "--help"), "Examples:")
		check.Contains(t, examples, "cri-ledger "+name)
	}
}
