package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

// activatedListener returns the socket that systemd passed, or nil if it passed none.
func activatedListener() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	if len(listeners) > 1 || listeners[0] == nil || listeners[0].Addr().Network() != "unix" {
		return nil, errors.New("socket activation: the socket unit must have exactly one ListenStream, and it must be a path")
	}
	return listeners[0], nil
}

// notifySystemd reports readiness and feeds the watchdog, each time only after
// the proxy has answered a call on a new connection to its socket. The call
// does not involve the runtime, whose outage a restart would not cure.
func notifySystemd(ctx context.Context, socket string, log *zap.Logger) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	notify := func(state string) {
		if _, err := daemon.SdNotify(false, state); err != nil {
			log.Warn("cannot notify systemd", zap.Error(err))
		}
	}
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("cannot read systemd's watchdog interval", zap.Error(err))
	}

	callSelf := func() error {
		_, err := doctor.ProxyStatus(ctx, socket, callTimeout)
		return err
	}
	for callSelf() != nil {
		if !sleep(ctx, pollInterval) {
			return
		}
	}
	notify(daemon.SdNotifyReady)
	defer notify(daemon.SdNotifyStopping)
	if limit == 0 {
		<-ctx.Done()
		return
	}
	for sleep(ctx, limit/4) {
		if err := callSelf(); err == nil {
			notify(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			log.Error("the proxy does not answer on its own socket, so the watchdog is not fed", zap.Error(err))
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
