package cri

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/state"
)

// Call is one call on its way from a client to the runtime. Deadline,
// cancellation, metadata and errors pass through it unchanged.
type Call struct {
	Method  string
	Client  grpc.ServerStream
	Runtime Runtime
}

var anyStream = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

func outgoing(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	// Compression is agreed for each hop. gRPC itself leaves out the headers that it owns.
	delete(md, "grpc-accept-encoding")
	return metadata.NewOutgoingContext(ctx, md)
}

// Request receives the client's one message.
func (c *Call) Request() (Raw, error) {
	var req Raw
	err := c.Client.RecvMsg(&req)
	return req, err
}

// Reply sends the client a message.
func (c *Call) Reply(reply Raw) error { return c.Client.SendMsg(&reply) }

// Forward makes a unary call to the runtime under ctx, which must have the
// values of the client's, and returns the reply unsent.
func (c *Call) Forward(ctx context.Context, req Raw) (Raw, state.Outcome, error) {
	a, err := c.Runtime.invoke(outgoing(ctx), c.Method, req)
	c.SetMetadata(a.header, a.trailer)
	return a.reply, a.outcome(ctx, err), err
}

// SetMetadata gives the reply the runtime's.
func (c *Call) SetMetadata(header, trailer metadata.MD) {
	_ = c.Client.SetHeader(header) // fails only if the client has left
	c.Client.SetTrailer(trailer)
}

// answer is all that came back from a unary call.
type answer struct {
	reply           Raw
	header, trailer metadata.MD
	peer            peer.Peer
}

func (r Runtime) invoke(ctx context.Context, method string, req Raw) (*answer, error) {
	a := &answer{}
	return a, r.Conn.Invoke(ctx, method, &req, &a.reply, grpc.Header(&a.header), grpc.Trailer(&a.trailer), grpc.Peer(&a.peer))
}

// outcome tells the runtime's own no from silence. An error's code cannot: gRPC
// gives a broken connection one that the runtime uses too. But only the runtime
// sends metadata, and a call that found no connection has no peer.
func (a *answer) outcome(ctx context.Context, err error) state.Outcome {
	return outcomeOf(ctx, err, len(a.header)+len(a.trailer) > 0 || a.peer.Addr == nil)
}

func outcomeOf(ctx context.Context, err error, rejected bool) state.Outcome {
	deadline, bounded := ctx.Deadline() // the runtime's timer for it may fire before that of ctx
	switch code := status.Code(err); {
	case err == nil:
		return state.Done
	case ctx.Err() != nil || bounded && !time.Now().Before(deadline):
		return state.Abandoned
	case code == codes.Canceled || code == codes.DeadlineExceeded:
		return state.NoAnswer
	case rejected:
		return state.Rejected
	}
	return state.NoAnswer
}

// Stream makes a server-streaming call to the runtime under ctx, which must
// derive from the client's, and hands each message to each, unsent.
func (c *Call) Stream(ctx context.Context, req Raw, each func(Raw) error) error {
	return c.relay(ctx, each, func(up grpc.ClientStream, _ context.CancelFunc) {
		if up.SendMsg(&req) == nil { // a failure shows when receiving
			_ = up.CloseSend()
		}
	})
}

// Pipe relays a call of any shape, both ways at once.
func (c *Call) Pipe() error {
	return c.relay(c.Client.Context(), c.Reply, func(up grpc.ClientStream, cancel context.CancelFunc) {
		go func() {
			for {
				switch req, err := c.Request(); {
				case errors.Is(err, io.EOF):
					_ = up.CloseSend()
					return
				case err != nil:
					cancel()
					return
				case up.SendMsg(&req) != nil:
					return
				}
			}
		}()
	})
}

func (c *Call) relay(ctx context.Context, each func(Raw) error, send func(grpc.ClientStream, context.CancelFunc)) error {
	ctx, cancel := context.WithCancel(outgoing(ctx))
	defer cancel()
	up, err := c.Runtime.Conn.NewStream(ctx, anyStream, c.Method)
	if err != nil {
		return err
	}
	send(up, cancel)
	// A call that ends with no header has none to pass on; its status comes from RecvMsg.
	if header, _ := up.Header(); header != nil {
		if err := c.Client.SendHeader(header); err != nil {
			return err
		}
	}
	for {
		var msg Raw
		if err := up.RecvMsg(&msg); err != nil {
			c.Client.SetTrailer(up.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := each(msg); err != nil {
			return err
		}
	}
}
