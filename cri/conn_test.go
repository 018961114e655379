package cri

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func leanPair(t *testing.T) (pair [2]net.Conn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	for i := 0; err == nil && i < 2; i++ {
		file := os.NewFile(uintptr(fds[i]), "socket")
		defer file.Close()
		if pair[i], err = net.FileConn(file); err == nil {
			pair[i], err = Lean(pair[i].(*net.UnixConn))
			t.Cleanup(func() { _ = pair[i].Close() })
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

func TestALeanConnectionCarriesMoreThanItsBufferAndThenEnds(t *testing.T) {
	pair, sent := leanPair(t), bytes.Repeat([]byte("0123456"), 1<<20)
	go func() {
		_, _ = pair[0].Write(sent) // a failure shows in what arrives
		_ = pair[0].Close()
	}()
	if got, err := io.ReadAll(pair[1]); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes of %d, %v", len(got), len(sent), err)
	}
	if _, err := pair[1].Write(sent); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("a write to a closed peer: %v", err)
	}
}

func TestALeanConnectionKeepsDeadlines(t *testing.T) {
	conn := leanPair(t)[0]
	if err := conn.SetDeadline(time.Now().Add(time.Millisecond)); err != nil {
		t.Fatal(err)
	}
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
