package kubelet

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

// dialEnv makes the test binary a client that stays connected to the named socket.
const dialEnv = "KUBELET_TEST_DIAL"

func TestMain(m *testing.M) {
	socket := os.Getenv(dialEnv)
	if socket == "" {
		os.Exit(m.Run())
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		os.Exit(1)
	}
	_, _ = io.Copy(io.Discard, conn)
}

// connectAs returns the server's end of a connection from a new process.
func connectAs(t *testing.T, uid uint32, args ...string) (*net.UnixConn, *exec.Cmd) {
	// An abstract socket is open to every user.
	socket := fmt.Sprintf("@cri-ledger-test-%d", os.Getpid())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	check.Must(t, err)
	defer listener.Close()
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: append(os.Environ(), dialEnv+"="+socket)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, NoSetGroups: true}}
	check.Must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	check.Must(t, listener.SetDeadline(time.Now().Add(30*time.Second)))
	conn, err := listener.AcceptUnix()
	check.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn, cmd
}

func TestIdentify(t *testing.T) {
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("a kubelet runs as root")
		}
		t.Skip("a kubelet runs as root")
	}
	conn, process := connectAs(t, 0, "/usr/bin/kubelet", "--v=2")
	caller := Identify(conn)
	if !strings.Contains(string(caller), fmt.Sprintf("/%d/", process.Process.Pid)) || Identify(conn) != caller {
		t.Errorf("process %d is %q, and then %q", process.Process.Pid, caller, Identify(conn))
	}
	second, _ := connectAs(t, 0, "kubelet")
	if got := Identify(second); got == caller || got == state.Other {
		t.Errorf("a second kubelet is %q; the first was %q", got, caller)
	}

	check.Must(t, process.Process.Kill())
	_ = process.Wait()
	crictl, _ := connectAs(t, 0, "crictl", "kubelet")
	unprivileged, _ := connectAs(t, 65534, "kubelet")
	check.Must(t, second.Close())
	for name, conn := range map[string]*net.UnixConn{
		"a dead process": conn, "crictl": crictl, "another user": unprivileged, "a closed connection": second, "no connection": nil,
	} {
		if got := Identify(conn); got != state.Other {
			t.Errorf("%s is %q", name, got)
		}
	}
}

func TestProgramNames(t *testing.T) {
	for cmdline, want := range map[string]bool{
		"/opt/my bin/kubelet|--config|x|": true,
		"/snap/microk8s/1/kubelite|":      true,
		"/usr/local/bin/k3s server||||":   true,
		"/usr/local/bin/k3s agent ||":     true,
		"k3s|server|--debug|":             true,
		"k3s-agent|":                      true,
		"k3s|crictl|rm|server|":           false,
		"/var/lib/k3s/bin/crictl|ps|":     false,
		"/var/lib/kubelet/prune|":         false,
		"kubelet-prune|":                  false,
		"k3s|":                            false,
		"":                                false,
	} {
		if got := isKubelet(strings.ReplaceAll(cmdline, "|", "\x00")); got != want {
			t.Errorf("isKubelet(%q) = %v", cmdline, got)
		}
	}
}

func TestStartTimeSurvivesAnOddName(t *testing.T) {
	if got := startTime("7 (a) b (c) S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 2200 23\n"); got != "2200" {
		t.Errorf("got %q", got)
	}
	if got := startTime("7 (a) S 4"); got != "" {
		t.Errorf("got %q from a short line", got)
	}
}
