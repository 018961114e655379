package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/integration/node"
)

const tapSocket = "/run/tap.sock"

// A tap relays calls to the real runtime, and holds those that come to a point.
// Its client is the proxy, or on a stock node the kubelet.
type tap struct {
	n      *node.Node
	points []*point
	// lists counts those since a call that changes something began or ended.
	lists atomic.Int32

	// stop ends every connection, as the runtime's death does.
	stop func()
}

func (t *tap) start() {
	listener, err := net.Listen("unix", t.n.Path(tapSocket))
	t.n.Must(err)
	runtime, err := cri.Dial(t.n.Path(t.n.RuntimeSocket()))
	t.n.Must(err)
	options := cri.ServerOptions(func(stream grpc.ServerStream) error { return t.relay(stream, runtime) })
	// gRPC would never greet a connection that is held for longer than its two minutes.
	server := grpc.NewServer(append(options, grpc.ConnectionTimeout(untilEnd*time.Second))...)
	serving, cancel := context.WithCancel(context.Background())
	t.stop = sync.OnceFunc(func() {
		cancel()
		server.Stop()
		t.n.Must(runtime.Close())
	})
	go func() { _ = server.Serve(tapListener{listener, t, runtime, serving}) }() // stop ends it
}

// isQuiet reports whether the kubelet has had time to see all that has happened, and has done nothing more.
func (t *tap) isQuiet() bool { return t.lists.Load() >= 3 }

func (t *tap) relay(stream grpc.ServerStream, runtime *grpc.ClientConn) error {
	full, _ := grpc.MethodFromServerStream(stream) // a server's stream has one
	c, ctx, method := &cri.Call{Method: full, Client: stream, Runtime: cri.Runtime{Conn: runtime}}, stream.Context(), path.Base(full)
	if !slices.ContainsFunc(calls, func(c call) bool { return c.method == method }) {
		if method == "ListPodSandbox" {
			t.lists.Add(1)
		}
		return c.Pipe()
	}
	t.lists.Store(0)
	defer t.lists.Store(0)
	request, err := c.Request()
	if err != nil {
		return err
	}
	p := t.pointOf(runtime, method, request)
	if p != nil && p.moment == unsent {
		if err := wait(ctx, p); err != nil {
			return err
		}
	}
	if p != nil && p.inRuntime != nil {
		p.waiting.Add(1)
		defer p.waiting.Add(-1)
	}
	reply, _, err := c.Forward(ctx, request)
	if p != nil && p.moment != unsent && p.inRuntime == nil {
		if err := wait(ctx, p); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return c.Reply(reply)
}

func wait(ctx context.Context, p *point) error {
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case <-p.released:
	case <-ctx.Done():
	}
	return status.FromContextError(ctx.Err()).Err()
}

// idPrefix is enough for the runtime, and is there in a request that lacks its last byte.
var idPrefix = regexp.MustCompile(`[0-9a-f]{32}`)

func (t *tap) pointOf(runtime *grpc.ClientConn, method string, request []byte) *point {
	client, id, about := runtimeapi.NewRuntimeServiceClient(runtime), idPrefix.Find(request), string(request)
	// What the runtime does not know has no name, and so no point.
	switch method {
	case "RunPodSandbox", "PullImage", "CreateContainer":
	case "StopPodSandbox":
		reply, _ := client.PodSandboxStatus(context.Background(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: string(id)})
		about += reply.GetStatus().GetMetadata().GetName()
	default:
		reply, _ := client.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: string(id)})
		about += reply.GetStatus().GetMetadata().GetName()
	}
	if i := slices.IndexFunc(t.points, func(p *point) bool { return p.matches(method, about) }); i >= 0 {
		return t.points[i]
	}
	return nil
}

// The proxy opens a connection for a call with most of the request, and sends the rest once it has
// been greeted. So a connection that is not greeted holds the call inside the proxy, truly unsent.
type tapListener struct {
	net.Listener
	tap     *tap
	runtime *grpc.ClientConn
	serving context.Context
}

func (l tapListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	opening := sync.OnceValue(func() io.Reader {
		first := make([]byte, 1<<16)
		n, _ := conn.Read(first) // the next read fails again
		if method, request := firstCall(first[:n]); request != nil {
			if p := l.tap.pointOf(l.runtime, method, request); p != nil && p.moment == unsent {
				l.tap.lists.Store(0)
				if wait(l.serving, p) != nil {
					_ = conn.Close() // the server closes it again
				}
			}
		}
		return io.MultiReader(bytes.NewReader(first[:n]), conn)
	})
	return tapConn{conn, opening}, nil
}

type tapConn struct {
	net.Conn
	opening func() io.Reader
}

func (c tapConn) Read(p []byte) (int, error) { return c.opening().Read(p) }

func (c tapConn) Write(p []byte) (int, error) {
	c.opening()
	return c.Conn.Write(p)
}

// firstCall returns as much of a request as a connection's first bytes have.
func firstCall(first []byte) (method string, request []byte) {
	frames := http2.NewFramer(nil, strings.NewReader(strings.TrimPrefix(string(first), http2.ClientPreface)))
	frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			method = path.Base(f.PseudoValue("path"))
		case *http2.DataFrame:
			request = append(request, f.Data()...)
		}
	}
	return method, request
}
