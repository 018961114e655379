package cri

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// Lean returns conn with reads and writes that leave Go's scheduler out. The
// socket never blocks, but the standard ones announce each system call as if
// it might, which wakes a monitor thread in every CRI call. On a small node
// that thread takes a core from the runtime just when it has work to do.
func Lean(conn *net.UnixConn) (net.Conn, error) {
	raw, err := conn.SyscallConn()
	return leanConn{conn, raw}, err
}

type leanConn struct {
	net.Conn

	raw syscall.RawConn
}

func transfer(trap, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		}
		if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

func (c leanConn) Read(p []byte) (n int, err error) {
	var errno syscall.Errno
	err = c.raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	switch {
	case err == nil && errno != 0:
		err = os.NewSyscallError("read", errno)
	case err == nil && n == 0 && len(p) > 0:
		err = io.EOF
	}
	return n, err
}

func (c leanConn) Write(p []byte) (written int, err error) {
	var errno syscall.Errno
	err = c.raw.Write(func(fd uintptr) bool {
		for errno = 0; errno == 0 && written < len(p); {
			var n int
			n, errno = transfer(syscall.SYS_WRITE, fd, p[written:])
			written += n
		}
		return errno != syscall.EAGAIN
	})
	if err == nil && errno != 0 {
		err = os.NewSyscallError("write", errno)
	}
	return written, err
}
