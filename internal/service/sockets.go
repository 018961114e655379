package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// storeWait bounds a call's wait for a systemd that is busy.
	storeWait = time.Second
	// holdWait is how long the kubelet's calls wait for a proxy that has been stopped. They then fail.
	holdWait = 30 * time.Second
	// connectWait is how long a kubelet waits for a new connection. Other clients are kept waiting no longer.
	connectWait = 5 * time.Second
	// flushWait is how long systemd may take from the service's end to that of a socket unit which is
	// stopped with it. Meanwhile it hangs up on each connection that nobody has accepted.
	flushWait = 200 * time.Millisecond
	// holderWait is how long the process that holds them may take to start.
	holderWait = 5 * time.Second
)

// store puts a socket into systemd's store, which drops it once either end shuts it down.
func (s *service) store(socket syscall.Conn) {
	sender, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	if err == nil {
		defer syscall.Close(sender)
		_ = syscall.SetsockoptTimeval(sender, syscall.SOL_SOCKET, syscall.SO_SNDTIMEO, new(syscall.NsecToTimeval(int64(storeWait))))
		cri.Control(socket, func(fd int) {
			for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
				err = syscall.Sendmsg(sender, []byte("FDSTORE=1\nFDNAME="+storedName), syscall.UnixRights(fd), &syscall.SockaddrUnix{Name: os.Getenv("NOTIFY_SOCKET")}, 0)
			}
		})
	}
	if err != nil {
		s.Log.Warn("systemd keeps no copy of a socket, so a crash would cut its calls short", zap.Error(err))
	}
}

// answerLeftovers passes the runtime's replies on, for a successor that has not taken the calls. It returns a wait for the last.
func answerLeftovers(ctx context.Context, socketPath string, sockets []*os.File, store func(syscall.Conn)) (wait func()) {
	table := inflight.NewTable(inflight.Beside(socketPath), store)
	var calls sync.WaitGroup
	for _, a := range table.Adopt(sockets, func(state.Trace) {}) {
		calls.Go(func() {
			reply, _, err := a.Await(a.Context)
			a.Answer(reply, err)
		})
	}
	return func() {
		defer context.AfterFunc(ctx, func() { table.Release() })()
		calls.Wait()
		table.AwaitClients()
	}
}

// leaveToHolder starts a process outside the unit, which holds the sockets until the next proxy starts.
// Nothing tells a restart, through which systemd keeps its copies, from a stop.
func (s *service) leaveToHolder() {
	if len(s.sockets) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), holderWait)
	defer cancel()
	offer, err := inflight.NewOffer(inflight.Beside(s.socketPath))
	if err == nil {
		defer offer.Close()
		holder := exec.Command("systemd-run", "--scope", "--quiet", "--description", "cri-ledger's calls in flight",
			fmt.Sprintf("/proc/%d/exe", os.Getpid()), "__hold", s.socketPath)
		if err = holder.Start(); err == nil {
			go func() { _ = holder.Wait(); cancel() }()
		}
	}
	all := func() []*os.File {
		return slices.Concat(s.sockets, inflight.Backlog(s.socket, 0), []*os.File{s.socket})
	}
	if err != nil || !offer.Give(ctx, all) {
		s.Log.Warn("no process holds the calls in flight, so they fail unless this is a restart", zap.Error(err))
	}
}

// Hold is that process.
func Hold(ctx context.Context, socketPath string) error {
	journal := inflight.Beside(socketPath)
	offer, err := inflight.NewOffer(journal) // first, as the proxy ends once it has handed them over
	if err != nil {
		return err
	}
	sockets := inflight.Collect(journal)
	var listener *os.File
	if i := slices.IndexFunc(sockets, inflight.IsListener); i >= 0 {
		listener = sockets[i]
		sockets = append(slices.Delete(sockets, i, i+1), inflight.Backlog(listener, flushWait)...)
		time.AfterFunc(connectWait, func() { _ = listener.Close() })
	}
	all := func() []*os.File { return append(sockets, inflight.Backlog(listener, 0)...) }
	holding, cancel := context.WithTimeout(ctx, holdWait)
	defer cancel()
	go func() {
		awaitGreeting(holding, socketPath)
		cancel()
	}()
	if !offer.Give(holding, all) && errors.Is(holding.Err(), context.Canceled) {
		answerLeftovers(ctx, socketPath, all(), func(syscall.Conn) {})()
	}
	return nil
}

// awaitGreeting returns once a proxy serves the socket. It has systemd start one, as the kubelet's
// next call would have, if that did not wait on its old connection.
func awaitGreeting(ctx context.Context, socketPath string) {
	for greeted := false; !greeted && clock.Sleep(ctx, 10*time.Millisecond); {
		if conn, err := net.Dial("unix", socketPath); err == nil {
			_ = conn.SetDeadline(time.Now().Add(time.Second / 4)) // it may have reached the earlier listener
			_, err = conn.Read(make([]byte, 1))
			greeted = err == nil
			_ = conn.Close()
		}
	}
}
