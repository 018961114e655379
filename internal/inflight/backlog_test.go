package inflight

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestTheBacklogHasEachConnectionThatWaits(t *testing.T) {
	address := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")}
	listener, err := net.ListenUnix("unix", address)
	check.Must(t, err)
	held, err := listener.File()
	check.Must(t, err)
	want := []string{"1", "2"}
	for _, text := range want {
		conn, err := net.DialUnix("unix", nil, address)
		check.Must(t, err)
		_, err = conn.Write([]byte(text))
		check.Must(t, errors.Join(err, conn.Close()))
	}
	cri.Control(held, func(fd int) { check.Must(t, syscall.SetNonblock(fd, false)) }) // as systemd leaves it
	check.Must(t, listener.Close())

	var got []string
	for _, conn := range Backlog(held, 0) {
		text, err := io.ReadAll(conn)
		if got = append(got, string(text)); IsListener(conn) {
			t.Error("a connection is taken for a listener")
		}
		check.Must(t, errors.Join(err, conn.Close()))
	}
	if !slices.Equal(got, want) || !IsListener(held) {
		t.Errorf("want %q from a listener, got %q", want, got)
	}
	check.Must(t, held.Close())
	for _, none := range []*os.File{held, nil} {
		if conns := Backlog(none, 0); len(conns) > 0 {
			t.Errorf("got %d connections with no listener", len(conns))
		}
	}
}
