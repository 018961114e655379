package inflight

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/cri"
)

// A kubelet that was sent to a new connection makes that only at its next call, which for images may
// be ten seconds later. If the socket unit is stopped by then, the connection waits in the backlog
// of the earlier listener, which is passed on with the other sockets.

// IsListener reports whether a socket that was passed on is that one.
func IsListener(socket *os.File) (is bool) {
	cri.Control(socket, func(fd int) {
		accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		is = accepts != 0
	})
	return is
}

// AfterBacklog returns a listener that first accepts what waits at an earlier one among sockets, and the other sockets.
func AfterBacklog(listener net.Listener, sockets []*os.File) (net.Listener, []*os.File) {
	var others []*os.File
	for _, socket := range sockets {
		if IsListener(socket) {
			listener = backlog{listener, socket}
		} else {
			others = append(others, socket)
		}
	}
	return listener, others
}

type backlog struct {
	net.Listener
	earlier *os.File
}

func (b backlog) Accept() (net.Conn, error) {
	accepted := -1
	cri.Control(b.earlier, func(fd int) {
		// systemd makes it blocking each time that it starts a process.
		if unix.SetNonblock(fd, true) == nil {
			accepted, _, _ = unix.Accept4(fd, unix.SOCK_CLOEXEC)
		}
	})
	if accepted < 0 {
		_ = b.earlier.Close() // perhaps again
		return b.Listener.Accept()
	}
	file := os.NewFile(uintptr(accepted), "socket")
	defer file.Close()
	return net.FileConn(file)
}
