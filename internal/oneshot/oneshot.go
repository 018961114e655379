// Package oneshot makes each gRPC call on a new connection to a unix socket.
package oneshot

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
)

// Conn is for a generated client, and needs no closing.
type Conn struct {
	Socket string
	// Timeout bounds each call, unless it is zero.
	Timeout time.Duration
}

// Invoke fails with the error of [Probe] if nothing listens.
func (c Conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	conn, err := cri.Dial(c.Socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.Invoke(ctx, method, request, reply, options...)
	if status.Code(err) == codes.Unavailable {
		return cmp.Or(Probe(c.Socket), err)
	}
	return err
}

// NewStream always fails.
func (Conn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

// Probe returns the system's own error for a socket, a [*net.OpError], which gRPC would turn into prose.
func Probe(socket string) error {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	return conn.Close()
}
