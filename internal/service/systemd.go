package service

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

const (
	// These name the files that a process is passed, besides its socket. An earlier release starts with no other names.
	predecessorName, storedName = "predecessor", "runtime-"
	// successorPID is LISTEN_PID from a predecessor, which cannot know the number.
	successorPID = "successor"
)

// passed is what systemd, or a predecessor, gave the process.
type passed struct {
	socket      *os.File // nil if it was started by hand
	socketPath  string
	predecessor *peer

	// sockets are those of calls in flight, while no server has them.
	sockets []*os.File
}

var errSocketUnit = errors.New("socket activation: the socket unit must have exactly one ListenStream, and it must be a path")

func receive() (p passed, err error) {
	if os.Getenv("LISTEN_PID") == successorPID {
		err = os.Setenv("LISTEN_PID", strconv.Itoa(os.Getpid()))
	}
	for _, file := range activation.Files(true) {
		switch {
		case strings.HasPrefix(file.Name(), storedName):
			p.sockets = append(p.sockets, file)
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
	return p, err
}

// pass returns the variables that give files to a successor as systemd would.
func pass(files []*os.File) []string {
	var names []string
	for _, file := range files {
		names = append(names, file.Name())
	}
	return []string{"LISTEN_PID=" + successorPID, fmt.Sprint("LISTEN_FDS=", len(files)), "LISTEN_FDNAMES=" + strings.Join(names, ":")}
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
		if !clock.Sleep(s.inCharge, 250*time.Millisecond) {
			return
		}
	}
	if s.predecessor == nil {
		s.notify(daemon.SdNotifyReady)
	}
	for pause := time.Duration(0); limit > 0 && clock.Sleep(s.inCharge, pause); pause = limit / 4 {
		if err := s.callSelf(); err == nil {
			s.notify(daemon.SdNotifyWatchdog)
		} else if s.inCharge.Err() == nil {
			s.Log.Error("the proxy does not answer on its own socket, so the watchdog is not fed", zap.Error(err))
		}
	}
}
