package inflight

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

// runtime answers an ExecSync, once it is released, with as many bytes as its timeout says.
type runtime struct {
	runtimeapi.UnimplementedRuntimeServiceServer

	arrived, cancelled, released chan struct{}
}

func (r *runtime) ExecSync(ctx context.Context, req *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	r.arrived <- struct{}{}
	select {
	case <-r.released:
	case <-ctx.Done():
		r.cancelled <- struct{}{}
	}
	if req.GetContainerId() == "absent" {
		return nil, status.Error(codes.NotFound, "100% absent")
	}
	return &runtimeapi.ExecSyncResponse{Stdout: make([]byte, req.GetTimeout())}, nil
}

// node has a kubelet's gRPC client, a runtime, and one process after another between them.
type node struct {
	t        *testing.T
	dir      string
	listener *net.UnixListener
	runtime  *runtime
	kubelet  runtimeapi.RuntimeServiceClient
	table    atomic.Pointer[Table]
	reads    chan struct{}
	lost     chan state.Trace
	// While kubeletRuns or runtimeRuns is locked, that one reads nothing.
	kubeletRuns, runtimeRuns sync.RWMutex
	stopRuntime              func()
}

// freezable takes what it has read only while its owner runs.
type freezable struct {
	net.Conn
	runs *sync.RWMutex
}

func (c freezable) Read(p []byte) (int, error) {
	raw, _ := c.Conn.(*net.UnixConn).SyscallConn()
	_ = raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	})
	c.runs.RLock()
	defer c.runs.RUnlock()
	return c.Conn.Read(p)
}

type freezableListener struct {
	net.Listener
	runs *sync.RWMutex
}

func (l freezableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.runs.RLock()
	defer l.runs.RUnlock()
	return conn, err
}

func newNode(t *testing.T) *node {
	dir, err := os.MkdirTemp("", "resume") // t.TempDir is too long for a socket
	check.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &node{
		t: t, dir: dir, reads: make(chan struct{}, 8), lost: make(chan state.Trace, 8),
		runtime: &runtime{arrived: make(chan struct{}, 8), cancelled: make(chan struct{}, 8), released: make(chan struct{})},
	}
	server := grpc.NewServer()
	runtimeapi.RegisterRuntimeServiceServer(server, n.runtime)
	listener, err := net.Listen("unix", filepath.Join(dir, "runtime"))
	check.Must(t, err)
	go func() { _ = server.Serve(freezableListener{listener, &n.runtimeRuns}) }()
	n.stopRuntime = server.Stop
	t.Cleanup(server.Stop)

	n.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "proxy")})
	check.Must(t, err)
	t.Cleanup(func() { _ = n.listener.Close() })
	n.start(nil)
	go n.accept()
	conn, err := grpc.NewClient("passthrough:///proxy", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			conn, err := net.Dial("unix", n.listener.Addr().String())
			return freezable{conn, &n.kubeletRuns}, err
		}))
	check.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	n.kubelet = runtimeapi.NewRuntimeServiceClient(conn)
	return n
}

// start begins a process, which answers the calls on the sockets.
func (n *node) start(sockets []*os.File) {
	table := NewTable(Beside(n.listener.Addr().String()), func(syscall.Conn) {})
	n.table.Store(table)
	for _, a := range table.Adopt(sockets, func(t state.Trace) { n.lost <- t }) {
		go func() {
			if reply, _, err := a.Await(a.Context); !table.Released() {
				a.Answer(reply, err)
			}
		}()
	}
}

type oneConn struct {
	net.Listener
	conns chan net.Conn
}

func (l oneConn) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, io.EOF
}

func (oneConn) Close() error { return nil }

func (n *node) accept() {
	for socket, err := n.listener.AcceptUnix(); err == nil; socket, err = n.listener.AcceptUnix() {
		table := n.table.Load()
		client, conns := table.Accept(socket), make(chan net.Conn, 1)
		conns <- client
		close(conns)
		_ = grpc.NewServer(cri.ServerOptions(func(stream grpc.ServerStream) error { return n.serve(table, client, stream) })...).Serve(oneConn{n.listener, conns})
	}
}

// serve leaves a first read unanswered.
func (n *node) serve(table *Table, client *Client, stream grpc.ServerStream) error {
	c, ctx := cri.Call{Client: stream}, stream.Context()
	req, _ := c.Request()
	if method, _ := grpc.Method(ctx); method != runtimeapi.RuntimeService_ExecSync_FullMethodName {
		if n.reads <- struct{}{}; len(n.reads) == 1 {
			<-ctx.Done()
		}
		return c.Reply(nil)
	}
	exchange, err := cri.OpenExchange(ctx, filepath.Join(n.dir, "runtime"), runtimeapi.RuntimeService_ExecSync_FullMethodName, req)
	if err != nil {
		return err
	}
	call := &Call{Method: "ExecSync"}
	table.Begin(call)
	if err := call.Keep(ctx, Trace{Trace: state.Trace{Verb: state.Hook}}, client, exchange); err != nil {
		return err
	}
	reply, _, err := exchange.Await(ctx)
	if call.EndOnceSent(ctx, reply); err != nil {
		return err
	}
	return c.Reply(reply)
}

// exec returns once the runtime has the call.
func (n *node) exec(ctx context.Context, id string, size int64) (result func() (int, error)) {
	var (
		reply   *runtimeapi.ExecSyncResponse
		err     error
		calling sync.WaitGroup
	)
	calling.Go(func() {
		reply, err = n.kubelet.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Timeout: size})
	})
	<-n.runtime.arrived
	return func() (int, error) { calling.Wait(); return len(reply.GetStdout()), err }
}

func TestEachCallIsMadeOnceAndGetsItsReplyThroughAnyNumberOfProcesses(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	n := newNode(t)
	read := make(chan error)
	go func() {
		_, err := n.kubelet.Version(ctx, &runtimeapi.VersionRequest{})
		read <- err
	}()
	for len(n.reads) == 0 {
		time.Sleep(time.Millisecond)
	}
	small, large, absent := n.exec(ctx, "", 5), n.exec(ctx, "", 1<<20), n.exec(ctx, "absent", 0)

	n.start(n.table.Load().Release())
	check.Must(t, <-read) // it is repeated, and waits for no hook
	for range 3 {
		n.start(n.table.Load().Release())
	}
	close(n.runtime.released)
	for want, result := range map[int]func() (int, error){5: small, 1 << 20: large} {
		if got, err := result(); got != want {
			t.Errorf("want %d bytes, got %d and %v", want, got, err)
		}
	}
	if _, err := absent(); status.Code(err) != codes.NotFound || status.Convert(err).Message() != "100% absent" {
		t.Errorf("the failed call ended with %v", err)
	}
	if len(n.runtime.arrived)+len(n.runtime.cancelled)+len(n.lost) != 0 {
		t.Errorf("%d calls were repeated, %d cancelled and %d lost", len(n.runtime.arrived), len(n.runtime.cancelled), len(n.lost))
	}
}

func TestACallerThatLeavesCancelsJustItsCall(t *testing.T) {
	n := newNode(t)
	ctx, leave := context.WithCancel(t.Context())
	left, stays := n.exec(ctx, "", 1), n.exec(t.Context(), "", 2)
	n.start(n.table.Load().Release())
	n.exec(t.Context(), "", 3) // by which time the old connection is adopted
	n.reads <- struct{}{}
	_, _ = n.kubelet.Version(t.Context(), &runtimeapi.VersionRequest{})
	leave()
	<-n.runtime.cancelled
	close(n.runtime.released)
	if _, err := left(); status.Code(err) != codes.Canceled {
		t.Errorf("the call that was left ended with %v", err)
	}
	if got, err := stays(); got != 2 {
		t.Errorf("the other call got %d bytes and %v", got, err)
	}
}

func TestACallWhoseExchangeIsGoneFailsAndCountsAsLost(t *testing.T) {
	n := newNode(t)
	result := n.exec(t.Context(), "", 1)
	sockets := n.table.Load().Release()
	check.Must(t, sockets[1].Close())
	n.start(sockets[:1])
	if _, err := result(); status.Code(err) != codes.Unavailable || (<-n.lost).Verb != state.Hook {
		t.Errorf("the call ended with %v", err)
	}
}

func TestACallThatTheRuntimeLostBetweenTwoProcessesCountsAsLost(t *testing.T) {
	n := newNode(t)
	result := n.exec(t.Context(), "", 1)
	sockets := n.table.Load().Release()
	n.stopRuntime()
	n.start(sockets)
	if _, err := result(); status.Code(err) != codes.Unavailable || (<-n.lost).Verb != state.Hook {
		t.Errorf("the call ended with %v", err)
	}
}

func TestAKubeletThatStandsStillGetsItsReplies(t *testing.T) {
	t.Parallel()
	for name, adoptedFirst := range map[string]bool{"as its connection is adopted": false, "as a large reply comes": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			result := n.exec(t.Context(), "", 2<<20)
			if adoptedFirst {
				n.start(n.table.Load().Release())
				n.reads <- struct{}{}
				_, err := n.kubelet.Version(t.Context(), &runtimeapi.VersionRequest{})
				check.Must(t, err)
			}
			n.kubeletRuns.Lock()
			if !adoptedFirst {
				n.start(n.table.Load().Release())
			}
			close(n.runtime.released)
			time.AfterFunc(pingWait+time.Second, n.kubeletRuns.Unlock)
			if got, err := result(); got != 2<<20 {
				t.Errorf("got %d bytes and %v", got, err)
			}
		})
	}
}

func TestACallToARuntimeThatStandsStillIsSentOnceByWhicheverProcessIsThere(t *testing.T) {
	n := newNode(t)
	close(n.runtime.released)
	n.runtimeRuns.Lock()
	ended := make(chan error)
	go func() {
		_, err := n.kubelet.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{})
		ended <- err
	}()
	for table, traced := n.table.Load(), 0; traced == 0; time.Sleep(time.Millisecond) {
		traced = len(table.Calls(func(c *Call) bool { return c.kept != nil }))
	}
	for range 5 {
		n.start(n.table.Load().Release())
	}
	n.runtimeRuns.Unlock()
	if err := <-ended; err != nil || len(n.runtime.arrived) != 1 {
		t.Errorf("the runtime had it %d times, and it ended with %v", len(n.runtime.arrived), err)
	}
}

func TestTheKubeletGetsOnlyWholeFramesAndWholeReplies(t *testing.T) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK, 0)
	check.Must(t, err)
	defer syscall.Close(pair[1])
	ours := os.NewFile(uintptr(pair[0]), "")
	defer ours.Close()
	socket, err := net.FileConn(ours)
	check.Must(t, err)
	defer socket.Close()
	c, sent := newClient(socket.(*net.UnixConn)), false
	c.replies[3] = &reply{held: true, sent: func() { sent = true }}

	list := cri.Frames(func(w *http2.Framer) { cri.WriteData(w, 1, make([]byte, 100)) })
	traced := cri.Frames(func(w *http2.Framer) {
		cri.WriteHeaders(w, 3, false, []string{":status", "200"})
		cri.WriteData(w, 1, []byte("more of the list"))
		cri.WriteData(w, 3, []byte("reply"))
		cri.WriteHeaders(w, 3, true, cri.StatusHeaders(nil))
	})
	var writes [][]byte
	for _, b := range append(list, traced...) {
		if sent {
			t.Fatal("the reply counts as sent too early")
		}
		_, err := c.Write([]byte{b})
		check.Must(t, err)
		got := make([]byte, 1024)
		if n, _ := syscall.Read(pair[1], got); n > 0 {
			writes = append(writes, got[:n])
		}
	}
	if len(writes) != 2 || !bytes.Equal(writes[0], list) || !bytes.Equal(writes[1], traced) || !sent {
		t.Errorf("the kubelet got %q, and the reply counts as sent: %t", writes, sent)
	}
}
