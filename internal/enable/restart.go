package enable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

const (
	// freezeUnit keeps the kubelet frozen while it runs, which is for freezeSeconds at most, whatever becomes of this process.
	freezeUnit    = "cri-ledger-freeze.service"
	freezeSeconds = "10"
	// lookLimit bounds a look at the kubelet's work, well within that.
	lookLimit = 5 * time.Second
	// settle is how long a call that the kubelet has sent takes to show in the runtime.
	settle = 200 * time.Millisecond
	// steady is how long a new kubelet must stay up. Most that fail do so at once.
	steady = 5 * time.Second
)

// restartKubelet waits for a moment at which that cuts nothing, and then until the new kubelet has stayed up and passes check.
func (n Node) restartKubelet(ctx context.Context, s kubeletService, cfg config.Config, check func() error) error {
	// A kubelet whose proxy is down finishes nothing.
	_, proxyDown := doctor.ProxyStatus(ctx, cfg.Listen, 2*patience)
	script := "systemctl reset-failed " + s.name() + "; systemctl restart " + s.name()
	if !n.Force && proxyDown == nil {
		pid, err := n.freezeWhenIdle(ctx, cfg)
		if err != nil {
			return err
		}
		defer thaw(ctx)
		if pid != "" { // given SIGTERM, it would wake and work on for a moment
			script = "kill -KILL " + pid + "; " + script
		}
	}
	// As systemd runs the script, the kubelet comes back even if this process is killed.
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), n.Timeout)
	defer cancel()
	if _, err := output(starting, "systemd-run", "--collect", "--property=Type=oneshot", "/bin/sh", "-c", script); err != nil {
		return fmt.Errorf("%s did not start: see journalctl -u %[1]s: %w", s.name(), err)
	}
	return n.awaitSteady(ctx, s.name(), check)
}

// freezeWhenIdle returns the frozen kubelet, or "" if none runs.
func (n Node) freezeWhenIdle(ctx context.Context, cfg config.Config) (pid string, _ error) {
	for told := ""; ctx.Err() == nil; clock.Sleep(ctx, settle) {
		s, err := findKubelet(ctx)
		if err == nil && s.pid == "" {
			return "", nil
		}
		if err == nil {
			err = freezeIfIdle(ctx, s, cfg)
		}
		if err == nil {
			return s.pid, nil
		}
		if told == "" {
			n.Say("the kubelet is restarted once that cuts nothing; with --force, at once")
		}
		if err.Error() != told && ctx.Err() == nil {
			told = err.Error()
			n.Say("waiting: %s", told)
		}
		if errors.As(err, new(slowError)) {
			clock.Sleep(ctx, time.Second)
		}
	}
	return "", context.Cause(ctx)
}

// freezeIfIdle looks twice. The first look spares a busy kubelet, and only the second is free of a race.
func freezeIfIdle(ctx context.Context, s kubeletService, cfg config.Config) error {
	var w work
	if err := w.look(ctx, cfg, true); err != nil {
		return err
	}
	err := freeze(ctx, s.pid)
	if err == nil {
		// k3s is its kubelet's way to the API server too.
		err = w.look(ctx, cfg, distribution(s.unit) != "k3s")
	}
	if err != nil {
		thaw(ctx)
	}
	return err
}

func freeze(ctx context.Context, pid string) error {
	thaw(ctx) // a run that was killed may have left the unit
	_, err := output(context.WithoutCancel(ctx), "systemd-run", "--collect", "--unit="+freezeUnit,
		"--property=ExecStartPre=/bin/sh -c 'kill -STOP "+pid+"'", "--property=ExecStopPost=-/bin/sh -c 'kill -CONT "+pid+"'", "sleep", freezeSeconds)
	if err != nil {
		return err
	}
	for range 10 {
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		if clock.Sleep(ctx, settle); strings.Contains(string(status), "\nState:\tT") {
			return nil
		}
	}
	return errors.New("the kubelet does not stand still")
}

func thaw(ctx context.Context) {
	_ = systemctl(context.WithoutCancel(ctx), "stop", freezeUnit) // it may have ended, and else will
}

func (n Node) awaitSteady(ctx context.Context, name string, check func() error) error {
	pid, since := "", time.Now()
	return n.await(ctx, func() (bool, error) {
		u, err := showUnit(ctx, name)
		if now := u.get("MainPID"); now != pid || now == "0" {
			pid, since = now, time.Now()
		}
		switch restarts := u.get("NRestarts"); {
		case err != nil:
			return false, err
		case restarts != "0" && restarts != "1" || u.get("ActiveState") == "failed":
			return true, errors.New("the kubelet keeps failing: see journalctl -u " + name)
		case time.Since(since) < steady:
			return false, errors.New("the kubelet has not stayed up: see journalctl -u " + name)
		}
		return false, check()
	})
}
