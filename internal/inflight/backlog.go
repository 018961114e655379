package inflight

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/cri"
)

// A kubelet that was sent to a new connection makes that only at its next call, which for images may be ten
// seconds later. If the socket unit is stopped by then, the connection is accepted here, and passed on with the others.

// IsListener reports whether a socket that was passed on is the socket unit's.
func IsListener(socket *os.File) (is bool) {
	cri.Control(socket, func(fd int) {
		accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		is = accepts != 0
	})
	return is
}

// Backlog accepts the connections that wait at a listener, or come within wait. A closed one has none.
func Backlog(listener *os.File, wait time.Duration) (conns []*os.File) {
	end := time.Now().Add(wait)
	cri.Control(listener, func(fd int) {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, max(0, int(time.Until(end).Milliseconds())))
			if errors.Is(err, unix.EINTR) {
				continue
			}
			// systemd makes it blocking each time that it starts a process.
			if ready < 1 || unix.SetNonblock(fd, true) != nil {
				return
			}
			if conn, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC); err == nil {
				conns = append(conns, os.NewFile(uintptr(conn), "socket"))
			} else if !errors.Is(err, unix.EAGAIN) {
				return
			}
		}
	})
	return conns
}
