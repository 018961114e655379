package cri

import (
	"context"
	"errors"
	"net"
	"syscall"

	"google.golang.org/grpc"
)

// Connection is the proxy's way to the runtime.
//
// A runtime undoes a call when it sees the last copy of the socket close. So unary
// calls go over one of which something outside the process keeps a copy. Streams
// have another: an event stream that nobody reads would hold up the runtime.
type Connection struct {
	*grpc.ClientConn

	unkept *grpc.ClientConn
}

// Connect is Dial for the proxy. Unless keep is nil, it is handed each socket to keep a copy of.
func Connect(path string, keep func(syscall.Conn)) (*Connection, error) {
	unkept, err := Dial(path)
	if err != nil || keep == nil {
		return &Connection{unkept, unkept}, err
	}
	kept, err := dial(path, func(conn *net.UnixConn) net.Conn {
		keep(conn)
		return Kept(conn)
	})
	return &Connection{kept, unkept}, err
}

// NewStream implements grpc.ClientConnInterface.
func (c *Connection) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.unkept.NewStream(ctx, desc, method, options...)
}

// Close ends every call, in the runtime too.
func (c *Connection) Close() error {
	if c.unkept == c.ClientConn {
		return c.unkept.Close()
	}
	return errors.Join(c.ClientConn.Close(), c.unkept.Close())
}

// Unkept returns r for a call that must not outlive the process.
func (r Runtime) Unkept() Runtime {
	if c, ok := r.Conn.(*Connection); ok {
		return Runtime{c.unkept}
	}
	return r
}

// Kept returns the socket with a Close that ends every copy of it.
func Kept(socket *net.UnixConn) net.Conn { return keptConn{socket} }

type keptConn struct{ *net.UnixConn }

// Close shuts the socket down, which its copies notice.
func (c keptConn) Close() error {
	return errors.Join(c.CloseRead(), c.CloseWrite(), c.UnixConn.Close())
}
