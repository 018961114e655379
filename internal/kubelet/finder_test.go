package kubelet

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

// listenEnv makes the test binary listen on the named socket until its input ends.
const listenEnv = "KUBELET_TEST_LISTEN"

func init() {
	if socket := os.Getenv(listenEnv); socket != "" {
		listener, err := net.Listen("unix", socket)
		if err != nil {
			os.Exit(1)
		}
		fmt.Println("listening")
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = listener.Close()
		os.Exit(0)
	}
}

// newFinder has a root whose path is short enough for a socket.
func newFinder(t *testing.T) *Finder {
	root, err := os.MkdirTemp("", "root")
	check.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	return &Finder{Root: root}
}

// serveRoot starts a process with these arguments, which listens where a kubelet with this root would.
func serveRoot(t *testing.T, root string, args ...string) (process state.Caller, end func()) {
	socket := filepath.Join(root, "pod-resources", "kubelet.sock")
	check.Must(t, os.MkdirAll(filepath.Dir(socket), 0o700))
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: append(os.Environ(), listenEnv+"="+socket)}
	input, err := cmd.StdinPipe()
	check.Must(t, err)
	output, err := cmd.StdoutPipe()
	check.Must(t, err)
	check.Must(t, cmd.Start())
	end = func() { _, _ = input.Close(), cmd.Wait() }
	t.Cleanup(end)
	_, err = bufio.NewReader(output).ReadString('\n')
	check.Must(t, err)
	return processID(fmt.Sprint(cmd.Process.Pid)), end
}

func expectLook(t *testing.T, f *Finder, want state.Kubelet) {
	t.Helper()
	if got := f.Look(); got != want {
		t.Errorf("want %+v, got %+v", want, got)
	}
}

func TestAKubeletBypassesTheProxyUntilItCalls(t *testing.T) {
	f := newFinder(t)
	process, _ := serveRoot(t, f.Root, "k3s", "agent")
	if os.Geteuid() == 0 {
		expectLook(t, f, state.Kubelet{State: state.KubeletBypassing, Process: process, UsesRoot: true})
	} else { // only root's process passes for a kubelet
		expectLook(t, f, state.Kubelet{State: state.KubeletUnknown, UsesRoot: true})
	}
	if first, second := f.Called(process), f.Called(process); !first || second {
		t.Errorf("the first call is the first: %t; the second is: %t", first, second)
	}
	if got := f.Look(); got.State != state.KubeletConnected || got.Process != process {
		t.Errorf("after a call from %s: %+v", process, got)
	}
}

func TestAKubeletVouchesOnlyForTheRootThatItUses(t *testing.T) {
	for name, same := range map[string]bool{"the proxy's": true, "another": false} {
		t.Run(name, func(t *testing.T) {
			f, elsewhere := newFinder(t), newFinder(t).Root
			flag := map[bool]string{true: f.Root, false: elsewhere}[same]
			process, _ := serveRoot(t, elsewhere, "kubelet", "--root-dir", flag)
			f.Called(process)
			expectLook(t, f, state.Kubelet{State: state.KubeletConnected, Process: process, UsesRoot: same})
		})
	}
}

func TestAKubeletThatHasEndedVouchesForNothingAtOnce(t *testing.T) {
	for _, program := range []string{"kubelet", "unrecognised"} {
		t.Run(program, func(t *testing.T) {
			f := newFinder(t)
			process, end := serveRoot(t, f.Root, program, "--root-dir="+f.Root)
			if program == "kubelet" {
				f.Called(process)
				expectLook(t, f, state.Kubelet{State: state.KubeletConnected, Process: process, UsesRoot: true})
			} else {
				expectLook(t, f, state.Kubelet{State: state.KubeletUnknown, UsesRoot: true})
			}
			end()
			f.searched = time.Now().Add(time.Hour) // so that no search is due
			if got := f.Look(); got.UsesRoot || got.Process == process || got.State == state.KubeletConnected {
				t.Errorf("got %+v", got)
			}
		})
	}
}
