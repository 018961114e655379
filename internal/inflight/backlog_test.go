package inflight

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cri-ledger/cri-ledger/cri"
)

func TestAConnectionThatWaitsAtAnEarlierListenerIsAccepted(t *testing.T) {
	address := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")}
	earlier, err := net.ListenUnix("unix", address)
	must(t, err)
	held, err := earlier.File()
	must(t, err)
	dial := func(text string) {
		conn, err := net.DialUnix("unix", nil, address)
		must(t, err)
		_, err = conn.Write([]byte(text))
		must(t, errors.Join(err, conn.Close()))
	}
	dial("1")
	cri.Control(held, func(fd int) { must(t, syscall.SetNonblock(fd, false)) }) // as systemd leaves it
	must(t, earlier.Close())
	next, err := net.ListenUnix("unix", address)
	must(t, err)
	defer next.Close()
	dial("2")

	listener, others := AfterBacklog(next, []*os.File{held, os.Stdin})
	for _, want := range []string{"1", "2"} {
		conn, err := listener.Accept()
		must(t, err)
		if got, _ := io.ReadAll(conn); string(got) != want || len(others) != 1 {
			t.Fatalf("want connection %s, got %q, beside %d other sockets", want, got, len(others))
		}
		must(t, conn.Close())
	}
}
