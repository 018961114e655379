package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
)

func TestServeStopsAtOnceOnBadSettings(t *testing.T) {
	dir := sandbox(t)
	for args, want := range map[string]string{
		"--listen tcp://localhost:1":               `the scheme "tcp"`,
		"--listen /" + strings.Repeat("a", 200):    "too long",
		"--listen " + dir + "/runtime-endpoint":    dir + "/runtime-endpoint",
		"--state-dir " + dir + "/config/state":     "not a directory",
		"--config " + dir + "/absent":              "no such file",
		"--mode audit":                             "not one of enforce, observe",
		"--keep-terminated-pod-volumes false":      `unexpected argument "false"`,
		"--metrics-address " + dir + "/not-a-port": "not HOST:PORT",
	} {
		check.Contains(t, fails(t, strings.Fields("serve "+args)...), want)
	}
}

func TestSettingFlagsReachTheConfig(t *testing.T) {
	sandbox(t)
	cmd := &cli.Command{Name: "test", Action: cmdline.NoArgs}
	given, app := settingFlags(cmd), &cli.App{Commands: []*cli.Command{cmd}}
	if code := cmdline.Run(t.Context(), app, []string{"test", "--keep-terminated-pod-volumes", "--reclaim-grace", "2s"}, t.Output(), t.Output()); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	cfg, err := config.Load(given)
	check.Must(t, err)
	if !cfg.KeepTerminatedPodVolumes || cfg.ReclaimGrace != 2*time.Second || cfg.Retention != 24*time.Hour {
		t.Errorf("got %+v", cfg)
	}
}

// listenAsSystemd returns a function that waits for a message, and reports whether it came in time.
func listenAsSystemd(t *testing.T, dir string) func(message string, within time.Duration) bool {
	conn, err := net.ListenPacket("unixgram", filepath.Join(dir, "notify"))
	check.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	t.Setenv("NOTIFY_SOCKET", conn.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "100000")
	t.Setenv("WATCHDOG_PID", "")
	return func(message string, within time.Duration) bool {
		check.Must(t, conn.SetReadDeadline(time.Now().Add(within)))
		for buffer := make([]byte, 64); ; {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil || string(buffer[:n]) == message {
				return err == nil
			}
		}
	}
}

func TestServeFeedsTheWatchdogOnlyWhileItAnswers(t *testing.T) {
	dir := sandbox(t)
	hears := listenAsSystemd(t, dir)
	proxy := start(t, "serve")
	if !hears("READY=1", time.Minute) || !hears("WATCHDOG=1", time.Minute) {
		t.Fatalf("with the runtime down, the proxy is not ready or not alive:\n%s", &proxy.stderr)
	}
	same(t, succeeds(t, "pods", "-q"), "")
	check.Contains(t, fails(t, "serve", "--listen", dir+"/second"), "holds the state directory")

	check.Must(t, os.Remove(filepath.Join(dir, "listen")))
	failures := func() int { return strings.Count(proxy.stderr.String(), "the watchdog is not fed") }
	check.Eventually(t, "a failed call", func() bool { return failures() > 0 })
	hears("nothing: this empties the queue", 50*time.Millisecond)
	before := failures()
	check.Eventually(t, "two more", func() bool { return failures() >= before+2 })
	if hears("WATCHDOG=1", 50*time.Millisecond) {
		t.Error("the watchdog was fed though the socket is gone")
	}

	proxy.interrupt()
	proxy.wantExit(t, 0)
	if !hears("STOPPING=1", time.Minute) {
		t.Error("systemd was not told of the stop")
	}
	check.Contains(t, start(t, "pods").wantExit(t, 0).stderr.String(), "read the ledger file in "+dir+"/state-dir")
	check.Contains(t, start(t, "inspect", "a").wantExit(t, 1).stderr.String(), "read the ledger file", "cri-ledger: no pod")
}

func TestLoggerDropsNothingAndAddsNoStack(t *testing.T) {
	var out strings.Builder
	log := newLogger(&out, zapcore.InfoLevel)
	log.Debug("routine")
	for range 500 {
		log.Error("refused", zap.String("pod", "a\u009b"))
	}
	if text := out.String(); strings.Count(text, "\n") != 500 || strings.Count(text, `"msg":"refused","pod":"a\u009b"}`) != 500 {
		t.Errorf("got:\n%.500s", text)
	}
}
