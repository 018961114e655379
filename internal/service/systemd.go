package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/doctor"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/resume"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// These name the files that a process is passed, besides its socket. A kept one's name ends in its age.
	// The kubelet's sockets have the same prefix, as an earlier release would not start with any other.
	predecessorName, keptPrefix = "predecessor", "runtime-"
	// successorPID is LISTEN_PID from a predecessor, which cannot know the number.
	successorPID = "successor"
	// maxKept is half of the unit's FileDescriptorStoreMax. A full store would take no new socket.
	maxKept = 64
)

// passed is what systemd, or a predecessor, gave the process.
type passed struct {
	socket      *os.File // nil if it was started by hand
	socketPath  string
	predecessor *peer

	// kept has the sockets to the runtime of processes that have ended, newest first.
	kept []*os.File
	// kubelets has those that a kubelet had opened to them.
	kubelets []*net.UnixConn
}

var errSocketUnit = errors.New("socket activation: the socket unit must have exactly one ListenStream, and it must be a path")

func receive() (p passed, err error) {
	if os.Getenv("LISTEN_PID") == successorPID {
		err = os.Setenv("LISTEN_PID", strconv.Itoa(os.Getpid()))
	}
	for _, file := range activation.Files(true) {
		switch {
		case strings.HasPrefix(file.Name(), keptPrefix):
			p.sortKept(file)
		case file.Name() == predecessorName:
			p.predecessor, err = newPeer(file)
		default:
			listener, bad := net.FileListener(file)
			if bad != nil || p.socket != nil || listener.Addr().Network() != "unix" {
				return p, errSocketUnit
			}
			p.socket, p.socketPath, err = file, listener.Addr().String(), cmp.Or(err, listener.Close())
		}
	}
	slices.SortFunc(p.kept, func(a, b *os.File) int { return cmp.Compare(b.Name(), a.Name()) })
	return p, err
}

// sortKept tells the two kinds apart: only a socket that was accepted has a path of its own.
func (p *passed) sortKept(file *os.File) {
	conn, _ := net.FileConn(file) // drain closes one that is no socket
	if socket, ok := conn.(*net.UnixConn); ok && filepath.IsAbs(socket.LocalAddr().String()) {
		p.kubelets = append(p.kubelets, socket)
		_ = file.Close() // socket is a copy
		return
	} else if conn != nil {
		_ = conn.Close()
	}
	p.kept = append(p.kept, file)
}

// resume takes up the kubelet's calls. Like any others, they stay with this process at a reload.
func (s *service) resume() {
	for _, socket := range s.kubelets {
		conn := resume.Adopt(socket, inflight.Beside(s.socketPath))
		s.servers.Go(func() {
			if err := conn.Serve(s.ctx, s.socketPath); err != nil {
				s.Log.Warn("the calls that the kubelet had made to the last process fail", zap.Error(err))
			}
		})
	}
}

// pass returns the variables that give files to a successor as systemd would.
func pass(files []*os.File) []string {
	var names []string
	for _, file := range files {
		names = append(names, file.Name())
	}
	return []string{"LISTEN_PID=" + successorPID, fmt.Sprint("LISTEN_FDS=", len(files)), "LISTEN_FDNAMES=" + strings.Join(names, ":")}
}

// keep puts a socket into systemd's store, which drops it once either end shuts it down.
func (s *service) keep(socket syscall.Conn) {
	sender, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	if err == nil {
		defer syscall.Close(sender)
		raw, _ := socket.SyscallConn() // it has just been opened
		message := fmt.Appendf(nil, "FDSTORE=1\nFDNAME=%s%020d", keptPrefix, inflight.Now().UnixNano())
		_ = raw.Control(func(fd uintptr) {
			err = syscall.Sendmsg(sender, message, syscall.UnixRights(int(fd)), &syscall.SockaddrUnix{Name: os.Getenv("NOTIFY_SOCKET")}, 0)
		})
	}
	if err != nil {
		s.Log.Warn("systemd keeps no copy of a socket, so a crash would cut calls short", zap.Error(err))
	}
}

// drain reads what the runtime says on the kept sockets, and shuts them down once their calls have had their time.
func (s *service) drain() {
	s.keptMu.Lock()
	defer s.keptMu.Unlock()
	for i, file := range s.kept {
		limit := state.CutMemory
		if i >= maxKept {
			limit = 0
		}
		go func() {
			if conn, err := net.FileConn(file); err == nil {
				_ = conn.SetDeadline(time.Now().Add(limit))
				_, _ = io.Copy(io.Discard, conn) // ends with the deadline, or with the runtime
				_ = conn.Close()
			}
			s.keptMu.Lock()
			defer s.keptMu.Unlock()
			s.kept = slices.DeleteFunc(s.kept, func(other *os.File) bool { return other == file })
			_ = syscall.Shutdown(int(file.Fd()), syscall.SHUT_RDWR)
			_ = file.Close()
		}()
	}
}

func (s *service) notify(message string) {
	if _, err := daemon.SdNotify(false, message); err != nil {
		s.Log.Warn("cannot notify systemd", zap.Error(err))
	}
}

// callSelf makes a call on a new connection to the proxy's socket. It involves
// neither the runtime nor the disk, whose outage a restart would not cure.
func (s *service) callSelf() error {
	socket := s.socketPath
	if socket == "" {
		socket = s.settings.Load().Listen
	}
	_, err := doctor.ProxyStatus(s.inCharge, socket, 10*time.Second)
	return err
}

// notifyLoop reports readiness and feeds the watchdog, each time only after the
// proxy has answered. It returns once this process is no longer in charge.
func (s *service) notifyLoop() {
	defer func() {
		if <-s.inCharge.Done(); s.ctx.Err() != nil {
			s.notify(daemon.SdNotifyStopping)
		}
	}()
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		s.Log.Warn("cannot read systemd's watchdog interval", zap.Error(err))
	}
	for s.callSelf() != nil {
		if !sleep(s.inCharge, 250*time.Millisecond) {
			return
		}
	}
	if s.predecessor == nil {
		s.notify(daemon.SdNotifyReady)
	}
	for pause := time.Duration(0); limit > 0 && sleep(s.inCharge, pause); pause = limit / 4 {
		if err := s.callSelf(); err == nil {
			s.notify(daemon.SdNotifyWatchdog)
		} else if s.inCharge.Err() == nil {
			s.Log.Error("the proxy does not answer on its own socket, so the watchdog is not fed", zap.Error(err))
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
