package service_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/service"
	"github.com/cri-ledger/cri-ledger/shim"
	"github.com/cri-ledger/cri-ledger/state"
)

// unit holds the proxy's socket as systemd would, in a folder with all else that the settings name.
type unit struct {
	t       *testing.T
	dir     string
	socket  *os.File
	badArgs error
	stop    func()
}

func newUnit(t *testing.T) *unit {
	dir, err := os.MkdirTemp("", "service") // t.TempDir is too long for a socket
	check.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	u := &unit{t: t, dir: dir, stop: func() {}}
	stop, err := fakeruntime.New("containerd", "v1.7.0").Serve(u.path("runtime"))
	check.Must(t, err)
	t.Cleanup(stop)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: u.path("listen")})
	check.Must(t, err)
	u.socket, err = listener.File()
	check.Must(t, err)
	t.Cleanup(func() { u.stop(); _, _ = u.socket.Close(), listener.Close() })
	t.Setenv("NOTIFY_SOCKET", "")
	for _, key := range []string{"config", "listen", "state-dir", "kubelet-root", "cni-cache-dir"} {
		t.Setenv(config.VariablePrefix+strings.ToUpper(strings.ReplaceAll(key, "-", "_")), u.path(key))
	}
	return u
}

func (u *unit) path(name ...string) string { return filepath.Join(u.dir, filepath.Join(name...)) }

func (u *unit) configure(runtime, rest string) {
	check.Must(u.t, os.WriteFile(u.path("config.new"), []byte("runtime-endpoint: "+u.path(runtime)+"\n"+rest), 0o600))
	check.Must(u.t, os.Rename(u.path("config.new"), u.path("config")))
}

func (u *unit) restart() {
	u.stop()
	ctx, cancel := context.WithCancel(context.Background())
	options := service.Options{
		BadArgs: u.badArgs, Log: zap.NewNop(), Level: zap.NewAtomicLevel(),
		NewServer: func(setup service.Setup) (service.Server, error) { return shim.New(setup) },
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := service.RunActivated(ctx, options, u.socket, u.path("listen")); err != nil {
			u.t.Error(err)
		}
	})
	u.stop = func() { cancel(); running.Wait() }
}

// await waits for a mode and for a cause, or with "" for none, and has a call reach the runtime.
func (u *unit) await(mode, cause string) {
	u.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		status, err := doctor.ProxyStatus(u.t.Context(), u.path("listen"), time.Minute)
		check.Must(u.t, err)
		_, unsaved := os.Stat(u.path("state-dir", "last-good.yaml"))
		if status.GetMode() == mode && strings.Contains(status.GetDegraded(), cause) && (cause != "" || status.GetDegraded() == "" && unsaved == nil) {
			break
		}
		if time.Now().After(deadline) {
			u.t.Fatalf("want %s mode and the cause %q, got %v", mode, cause, status)
		}
	}
	conn, err := cri.Dial(u.path("listen"))
	check.Must(u.t, err)
	defer conn.Close()
	_, err = runtimeapi.NewRuntimeServiceClient(conn).ListContainers(u.t.Context(), &runtimeapi.ListContainersRequest{})
	check.Must(u.t, err)
}

func TestBadSettingsFallBackOnTheLastGoodOnesOrOnForwarding(t *testing.T) {
	u := newUnit(t)
	u.configure("runtime", "mode: observ")
	u.restart()
	u.await(config.Forward, `"observ" is not one of`)
	u.configure("runtime", "mode: observe")
	u.await(config.Observe, "")

	for _, bad := range []struct{ runtime, rest, cause string }{
		{"runtime", "retension: 1h", "retension"}, {"runtime", "mode: observe\nretension: 1h", "retension"},
		{"runtime", "\t[", "not valid YAML"},
		{"typo", "", "no runtime answers"}, {"listen", "", "the proxy's own socket"},
	} {
		u.configure(bad.runtime, bad.rest)
		u.restart()
		u.await(config.Observe, bad.cause)
	}
	u.configure("runtime", "")
	u.await(config.Enforce, "")

	u.badArgs = errors.New("unknown flag")
	u.configure("runtime", "retention: 1h")
	u.restart()
	u.await(config.Enforce, "last good settings: unknown flag")
}

func TestANewerLedgerIsLeftAsItIs(t *testing.T) {
	u := newUnit(t)
	u.configure("runtime", "")
	u.restart()
	u.await(config.Enforce, "")
	u.stop()
	file := u.path("state-dir", "ledger.db")
	db, err := bolt.Open(file, 0o600, nil)
	check.Must(t, err)
	check.Must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2")) }))
	check.Must(t, db.Close())
	before, err := os.ReadFile(file)
	check.Must(t, err)

	u.restart()
	u.await(config.Forward, "newer cri-ledger")
	if after, _ := os.ReadFile(file); string(after) != string(before) {
		t.Error("the file has changed")
	}
	check.Must(t, os.Remove(file))
	u.await(config.Enforce, "")
}

func TestACrashLoopEndsInForwarding(t *testing.T) {
	u := newUnit(t)
	u.configure("runtime", "")
	for range 5 {
		life, err := inflight.Beside(u.path("listen")).Begin(inflight.Trace{Trace: state.Trace{Verb: state.Serve, Began: inflight.Now()}})
		check.Must(t, err)
		life.Leave()
	}
	u.restart()
	u.await(config.Forward, "keeps crashing")
}
