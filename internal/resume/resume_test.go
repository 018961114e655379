package resume

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process stands for a proxy. One that is doomed traces its calls, and answers none.
type process struct {
	runtimeapi.UnimplementedRuntimeServiceServer

	doomed   bool
	journal  *inflight.Journal
	socket   uint64
	arrived  chan state.Verb
	released chan struct{}
}

func (p *process) serve(ctx context.Context, t state.Trace, request proto.Message) error {
	if p.doomed && t.Verb != "" {
		from := inflight.Origin{Socket: p.socket, Stream: inflight.StreamOf(ctx)}
		from.Request, _ = proto.Marshal(request)
		entry, _ := p.journal.BeginFrom(from, t)
		defer entry.Leave()
	}
	p.arrived <- t.Verb
	select {
	case <-p.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *process) Version(ctx context.Context, _ *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	if p.doomed {
		return nil, p.serve(ctx, state.Trace{}, nil)
	}
	return &runtimeapi.VersionResponse{}, nil
}

func (p *process) StartContainer(ctx context.Context, _ *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	return &runtimeapi.StartContainerResponse{}, p.serve(ctx, state.Trace{Verb: state.StartContainer}, nil)
}

func (p *process) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	if !p.doomed && r.GetContainerId() == "absent" {
		return nil, status.Error(codes.NotFound, "100% absent")
	}
	return &runtimeapi.StopContainerResponse{}, p.serve(ctx, state.Trace{Verb: state.StopContainer, Target: r.GetContainerId()}, r)
}

func (p *process) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	return &runtimeapi.ExecSyncResponse{ExitCode: int32(len(r.GetCmd()))}, p.serve(ctx, state.Trace{Verb: state.Hook}, r)
}

// keeper keeps a copy of the socket that it accepts, as systemd does. Once crashed is closed, the server's own is mute.
type keeper struct {
	*net.UnixListener
	process *process
	kept    chan *os.File
	crashed chan struct{}
}

type mutable struct {
	net.Conn
	crashed chan struct{}
}

func (c mutable) Write(p []byte) (int, error) {
	select {
	case <-c.crashed:
		return 0, net.ErrClosed
	default:
		return c.Conn.Write(p)
	}
}

func (k keeper) Accept() (net.Conn, error) {
	conn, err := k.AcceptUnix()
	if err != nil {
		return nil, err
	}
	file, err := conn.File()
	k.process.socket = inflight.SocketOf(conn)
	k.kept <- file
	return mutable{conn, k.crashed}, err
}

// crash has the calls made in turn, ends the process that they went to, and starts another.
// adopt takes up the kubelet's connection, and results waits for the calls.
func crash(t *testing.T, calls ...func(runtimeapi.RuntimeServiceClient) error) (next *process, adopt func() (*Connection, string), results func() []error) {
	dir, err := os.MkdirTemp("", "resume") // t.TempDir is too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "socket")
	start := func(doomed bool) (keeper, *grpc.Server) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		must(t, err)
		p := &process{doomed: doomed, journal: inflight.Beside(path), arrived: make(chan state.Verb, 16), released: make(chan struct{})}
		server, k := grpc.NewServer(grpc.WaitForHandlers(true)), keeper{listener, p, make(chan *os.File, 1), make(chan struct{})}
		runtimeapi.RegisterRuntimeServiceServer(server, p)
		go func() { _ = server.Serve(map[bool]net.Listener{true: k, false: listener}[doomed]) }()
		t.Cleanup(server.Stop)
		return k, server
	}
	first, server := start(true)
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	var calling sync.WaitGroup
	errs := make([]error, len(calls))
	for i, call := range calls {
		calling.Go(func() { errs[i] = call(runtimeapi.NewRuntimeServiceClient(conn)) })
		<-first.process.arrived
	}
	kept := <-first.kept
	t.Cleanup(func() { _ = kept.Close() })
	close(first.crashed)
	server.Stop()
	second, _ := start(false)
	return second.process, func() (*Connection, string) {
		socket, err := net.FileConn(kept)
		must(t, err)
		return Adopt(socket.(*net.UnixConn), inflight.Beside(path)), path
	}, func() []error { calling.Wait(); return errs }
}

func stop(ctx context.Context, id string) func(runtimeapi.RuntimeServiceClient) error {
	return func(c runtimeapi.RuntimeServiceClient) error {
		_, err := c.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 30})
		return err
	}
}

func TestStopsAndHooksOutliveAnyNumberOfProcesses(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	read := make(chan struct{}, 2)
	version := func(c runtimeapi.RuntimeServiceClient) error {
		defer func() { read <- struct{}{} }()
		_, err := c.Version(ctx, &runtimeapi.VersionRequest{})
		return err
	}
	var hook *runtimeapi.ExecSyncResponse
	next, adopt, results := crash(t, version, stop(ctx, "main"), func(c runtimeapi.RuntimeServiceClient) (err error) {
		hook, err = c.ExecSync(ctx, &runtimeapi.ExecSyncRequest{Cmd: []string{"sleep", "5"}})
		return err
	}, version, func(c runtimeapi.RuntimeServiceClient) error {
		_, err := c.StartContainer(ctx, &runtimeapi.StartContainerRequest{})
		return err
	}, stop(ctx, "absent"))

	for life := range 3 {
		alive, end := context.WithCancel(ctx)
		conn, path := adopt()
		served := make(chan error)
		go func() { served <- conn.Serve(alive, path) }()
		_, _ = <-next.arrived, <-next.arrived
		if life == 0 { // no read waits for a stop
			_, _ = <-read, <-read
		}
		if life < 2 {
			end()
		} else {
			close(next.released)
		}
		must(t, <-served)
		end()
	}
	errs := results()
	for i, want := range []codes.Code{codes.OK, codes.OK, codes.OK, codes.OK, codes.Unavailable, codes.NotFound} {
		if status.Code(errs[i]) != want {
			t.Errorf("call %d: want %s, got %v", i, want, errs[i])
		}
	}
	if message := status.Convert(errs[5]).Message(); hook.GetExitCode() != 2 || message != "100% absent" {
		t.Errorf("the hook's reply is %v, and the failed stop's %q", hook, message)
	}
	if traces := next.journal.Traces(inflight.Now()); len(traces) != 1 || traces[0].Verb != state.StartContainer || traces[0].Cut.IsZero() {
		t.Errorf("want only the start as cut, got %+v", traces)
	}
}

func TestCallsFailIfTheLastProcessEndedInAFrame(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	next, adopt, results := crash(t, stop(ctx, "main"))
	conn, path := adopt()
	_, err := conn.socket.Write([]byte{0, 0x10, 0, 0, 0, 0, 0, 0, 1}) // the header of 4096 bytes of data
	must(t, err)
	if err := conn.Serve(ctx, path); err == nil || status.Code(results()[0]) != codes.Unavailable {
		t.Errorf("Serve returned %v, and the stop %v", err, results()[0])
	}
	cut := map[state.Verb]bool{}
	for _, trace := range next.journal.Traces(inflight.Now()) {
		cut[trace.Verb] = !trace.Cut.IsZero() && !trace.Kept
	}
	if !cut[state.StopContainer] || !cut[state.Serve] {
		t.Errorf("want the stop and the process as cut, got %v", cut)
	}
}
