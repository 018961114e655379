package cri

import (
	"cmp"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxPeeked is what a socket is sure to hold before its writer has to wait.
const maxPeeked = 96 << 10

// peeker reads a socket from its beginning, and leaves what it reads for the next
// process. Past maxPeeked it must take it all out, to make room for the rest.
type peeker struct {
	socket *net.UnixConn
	peeked int
}

func peek(socket *net.UnixConn) *peeker {
	Control(socket, rewind)
	return &peeker{socket: socket}
}

func rewind(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 0) } // every unix socket has it

// peekAll returns the first page of what has come, for a peeker that has not yet read.
func peekAll(socket *net.UnixConn) (data []byte) {
	Control(socket, func(fd int) {
		data = make([]byte, 4096)
		n, _, _ := unix.Recvfrom(fd, data, unix.MSG_PEEK)
		data = data[:max(0, n)]
		rewind(fd)
	})
	return data
}

func (p *peeker) Read(b []byte) (n int, err error) {
	if p.peeked > maxPeeked {
		return p.socket.Read(b)
	}
	raw, _ := p.socket.SyscallConn() // it is not nil
	waitErr := raw.Read(func(fd uintptr) bool {
		n, _, err = unix.Recvfrom(int(fd), b, unix.MSG_PEEK)
		return err != syscall.EAGAIN //nolint:errorlint // it is a bare errno
	})
	if err = cmp.Or(waitErr, err); err != nil || n == 0 {
		return 0, cmp.Or(err, io.EOF)
	}
	if p.peeked += n; p.peeked > maxPeeked {
		_, err = io.CopyN(io.Discard, p.socket, int64(p.peeked))
	}
	return n, err
}

// Control calls do with a socket's descriptor, if it has one.
func Control(socket syscall.Conn, do func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) }) // a closed socket fails its next use
	}
}
