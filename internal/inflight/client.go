package inflight

import (
	"context"
	"encoding/binary"
	"net"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/cri-ledger/cri-ledger/cri"
)

const (
	frameHeader = 9
	// sendBuffer is more than the kubelet ever leaves unread, so that the kernel takes each write whole.
	sendBuffer = 16 << 20
	// maxHeld is the largest reply that needs no word from the kubelet to be sent whole.
	maxHeld = 32 << 10
	// holdWait bounds the wait for the rest of a reply, and replyWait for a reply that gRPC may have dropped.
	holdWait, replyWait = 100 * time.Millisecond, 5 * time.Second
)

// Client is a kubelet's connection. However the process ends, the kubelet has whole
// frames, and all or nothing of a traced call's reply, so that the next can go on from there.
type Client struct {
	net.Conn
	// Inode is the same in all copies of the socket.
	Inode uint64
	// Stays keeps the connection from the next process.
	Stays atomic.Bool

	socket *net.UnixConn
	forget func()

	mu sync.Mutex
	// rest is what Write has taken and not yet sent.
	rest    []byte
	replies map[uint32]*reply
}

// reply is one that gRPC is about to write.
type reply struct {
	held bool
	sent func()
}

func newClient(socket *net.UnixConn) *Client {
	cri.Control(socket, func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBuffer) }) // the unit grants the right
	return &Client{Conn: socket, Inode: inodeOf(socket), socket: socket, replies: map[uint32]*reply{}}
}

// Write implements net.Conn.
func (c *Client) Write(p []byte) (int, error) {
	c.mu.Lock()
	data := p
	if len(c.rest) > 0 {
		data = slices.Concat(c.rest, p)
	}
	n, ended := c.sendable(data)
	_, err := c.socket.Write(data[:n])
	c.rest = append(c.rest[:0], data[n:]...)
	c.mu.Unlock()
	if err != nil {
		return 0, err
	}
	for _, stream := range ended {
		c.settle(stream)
	}
	return len(p), nil
}

// sendable returns how much of data is whole frames and whole replies, and the streams that end in that.
func (c *Client) sendable(data []byte) (n int, ended []uint32) {
	var begun, ending []uint32
	for at := 0; len(data)-at >= frameHeader; {
		header := data[at:]
		if at += frameHeader + int(binary.BigEndian.Uint32(header)>>8); at > len(data) {
			break
		}
		kind, stream := http2.FrameType(header[3]), binary.BigEndian.Uint32(header[5:])
		switch r := c.replies[stream]; {
		case r == nil:
		case kind == http2.FrameRSTStream || kind == http2.FrameHeaders && http2.Flags(header[4]).Has(http2.FlagHeadersEndStream):
			begun, ending = slices.DeleteFunc(begun, func(id uint32) bool { return id == stream }), append(ending, stream)
		case r.held && kind == http2.FrameHeaders:
			begun = append(begun, stream)
		}
		if len(begun) == 0 {
			n, ended = at, ending
		}
	}
	return n, ended
}

// expect calls sent once a stream's reply of about this size has left the process.
func (c *Client) expect(stream uint32, size int, sent func()) {
	r := &reply{held: size <= maxHeld, sent: sent}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replies[stream] = r
	time.AfterFunc(holdWait, func() {
		c.mu.Lock()
		r.held = false
		waits := c.replies[stream] != nil
		c.mu.Unlock()
		if waits {
			_, _ = c.Write(nil) // gRPC meets a failure at its next write
			time.AfterFunc(replyWait, func() { c.settle(stream) })
		}
	})
}

func (c *Client) settle(stream uint32) {
	c.mu.Lock()
	r := c.replies[stream]
	delete(c.replies, stream)
	c.mu.Unlock()
	if r != nil {
		r.sent()
	}
}

// Close ends every copy of the socket, unless it has been handed on.
func (c *Client) Close() error {
	c.forget()
	return nil
}

// streamOf returns the HTTP/2 stream of the call that a server's context is of. gRPC does not export it.
func streamOf(ctx context.Context) uint32 {
	return uint32(reflect.ValueOf(grpc.ServerTransportStreamFromContext(ctx)).Elem().FieldByName("id").Uint())
}

func inodeOf(socket *net.UnixConn) uint64 {
	var stat unix.Stat_t
	cri.Control(socket, func(fd int) { _ = unix.Fstat(fd, &stat) })
	return stat.Ino
}

// shutDown ends a socket in systemd's store too.
func shutDown(socket *net.UnixConn) {
	_, _, _ = socket.CloseRead(), socket.CloseWrite(), socket.Close() // the other end may have been first
}
