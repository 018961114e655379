package inflight

import (
	"context"
	"encoding/json"
	"os"
	"reflect"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

// Origin is what another process needs to answer a call. It is zero if the client's socket is not kept.
type Origin struct {
	Socket uint64 `json:"socket,omitempty"`
	Stream uint32 `json:"stream,omitempty"`
	// Request is set if the call may be made again.
	Request []byte `json:"request,omitempty"`
}

// SocketOf returns the inode that all copies of a socket share, or 0.
func SocketOf(conn syscall.Conn) uint64 {
	var stat unix.Stat_t
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Fstat(int(fd), &stat) })
	}
	return stat.Ino
}

// StreamOf returns the HTTP/2 stream of the call that a server's context is of. gRPC does not export it.
func StreamOf(ctx context.Context) uint32 {
	return uint32(reflect.ValueOf(grpc.ServerTransportStreamFromContext(ctx)).Elem().FieldByName("id").Uint())
}

// Adopted is a call that another process began. It counts as served again, until its Entry is ended or left.
type Adopted struct {
	record
	Entry
}

// Adopt returns the cut calls that came by a socket.
func (j *Journal) Adopt(socket uint64) (calls []Adopted) {
	var paths []string
	j.each(func(path string, r record, served bool) {
		if !served && r.Socket == socket && socket != 0 {
			paths = append(paths, path)
		}
	})
	for _, path := range paths {
		if file, err := os.Open(path); err == nil {
			call := Adopted{Entry: Entry{file, j}}
			_, _ = unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewDecoder(file).Decode(&call.record) // it has just been read
			calls = append(calls, call)
		}
	}
	return calls
}
