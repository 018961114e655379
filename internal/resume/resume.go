// Package resume takes up the calls that a kubelet had made to a proxy that has ended.
//
// When the stop of a pod's main container fails, the kubelet leaves its sidecars
// running for the whole grace period. So that call must not fail. systemd keeps the
// kubelet's connection open, and the next process ends each call on it in one of three ways:
//
//   - A stop or a preStop hook is made again, and answered when it is done.
//   - Any other call with a trace fails, as it may have had its effect.
//   - The rest are reads, removals, or never reached the runtime. gRPC is told to repeat them.
//
// gRPC repeats a call only once, which is why a stop is not left to it.
package resume

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

// Connection is a kubelet's, with the calls on it that left a trace.
type Connection struct {
	frames
	journal        *inflight.Journal
	repeat, failed []inflight.Adopted
}

// Adopt takes over a socket and its traces. It must come before anything else reads the
// journal, which would take them all for those of calls that have failed.
func Adopt(socket *net.UnixConn, journal *inflight.Journal) *Connection {
	c := &Connection{frames: frames{socket}, journal: journal}
	for _, call := range journal.Adopt(inflight.SocketOf(socket)) {
		if call.Request != nil {
			c.repeat = append(c.repeat, call)
		} else {
			c.failed = append(c.failed, call)
			call.Leave()
		}
	}
	return c
}

// Serve ends every call, by way of the proxy at path, and shuts the socket down.
// If ctx ends first, it leaves the socket and the calls to the next process.
func (c *Connection) Serve(ctx context.Context, path string) error {
	defer func() {
		for _, call := range c.repeat {
			call.Leave()
		}
		if ctx.Err() == nil {
			_, _ = c.socket.CloseRead(), c.socket.CloseWrite() // the kubelet may have been first
		}
		_ = c.socket.Close()
	}()
	if err := c.ping(); errors.Is(err, os.ErrDeadlineExceeded) {
		// Calls that nobody has read are about to fail.
		entry, _ := c.journal.Begin(state.Trace{Verb: state.Serve, Cut: inflight.Now()})
		entry.Leave()
		return err
	} else if err != nil {
		return nil // the kubelet has left
	}
	var streams []uint32
	for _, call := range slices.Concat(c.repeat, c.failed) {
		streams = append(streams, call.Stream)
	}
	slices.Sort(streams)
	c.refuseAllBut(streams)
	for _, call := range c.failed {
		c.reply(call.Stream, nil, status.Error(codes.Unavailable, "cri-ledger ended during this call"))
	}

	proxy, err := cri.Dial(path)
	if err != nil {
		return err
	}
	defer proxy.Close()
	calling, left := context.WithCancel(ctx)
	defer left()
	var calls sync.WaitGroup
	for _, call := range c.repeat {
		calls.Go(func() {
			if reply, err := repeat(calling, proxy, call); calling.Err() == nil {
				c.reply(call.Stream, reply, err)
				call.End()
			}
		})
	}
	// The kubelet hangs up after its last call on a connection from which it was sent away.
	go func() { _, _ = io.Copy(io.Discard, c.socket); left() }()
	calls.Wait()
	return nil
}

func repeat(ctx context.Context, proxy *grpc.ClientConn, call inflight.Adopted) (proto.Message, error) {
	runtime := runtimeapi.NewRuntimeServiceClient(proxy)
	if call.Verb == state.StopContainer {
		return runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{
			ContainerId: call.Target, Timeout: int64(call.GraceLeft(inflight.Now()) / time.Second),
		})
	}
	var request runtimeapi.ExecSyncRequest
	if err := proto.Unmarshal(call.Request, &request); err != nil {
		return nil, err
	}
	reply, err := runtime.ExecSync(ctx, &request)
	return &runtimeapi.ExecSyncResponse{ExitCode: reply.GetExitCode()}, err // its output might not fit the connection's window
}
