package integration

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// endingVariable makes the test binary a driver that comes to a bad end.
const endingVariable = "NODE_DRIVER_ENDING"

// driveUntil runs a pod, prints the runtime's PID, and waits for a line or a signal.
func driveUntil(ending string) error {
	return node.Play(func(t node.T) {
		n := node.Start(t, node.Config{})
		n.StartRuntime()
		startBarePod(n, "pod", "")
		fmt.Println(n.Process(node.Runtime).Pid)
		_, err := fmt.Scanln()
		n.Must(err)
		if ending == "panic" {
			panic("a bug in the driver")
		}
		t.Fatalf("a failure")
	})
}

func TestNodeLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	if err := node.Supported(); err != nil {
		node.Skip(t, err)
	}
	must := func(t *testing.T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	signals := map[string]syscall.Signal{"SIGINT": syscall.SIGINT, "SIGKILL": syscall.SIGKILL}
	for _, ending := range []string{"failure", "panic", "SIGINT", "SIGKILL"} {
		t.Run(ending, func(t *testing.T) {
			driver := exec.CommandContext(t.Context(), "/proc/self/exe")
			driver.Env = append(os.Environ(), endingVariable+"="+ending)
			driver.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdin, err := driver.StdinPipe()
			must(t, err)
			stdout, err := driver.StdoutPipe()
			must(t, err)
			// A background job ignores SIGINT and hands that down, unless it has a handler.
			interrupts := make(chan os.Signal, 1)
			signal.Notify(interrupts, syscall.SIGINT)
			err = driver.Start()
			signal.Stop(interrupts)
			must(t, err)
			var pid int
			_, err = fmt.Fscanln(stdout, &pid)
			must(t, err)
			cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
			must(t, err)
			name := regexp.MustCompile(`cri-ledger-node-\d+`).FindString(string(cgroups))
			if traces := tracesOf(name); len(traces) < 3 {
				t.Fatalf("the running node has only these traces: %v", traces)
			}

			if fatal, ok := signals[ending]; ok {
				must(t, syscall.Kill(-driver.Process.Pid, fatal))
			} else {
				_, err = fmt.Fprintln(stdin)
				must(t, err)
			}
			if driver.Wait() == nil {
				t.Error("the driver ended well")
			}
			node.Within(node.Patience, func() bool { return len(tracesOf(name)) == 0 })
			expect(t, "traces of the node", tracesOf(name), nil)
		})
	}
}

// tracesOf lists a node's processes, mounts, cgroups and disk, all of which bear its name.
func tracesOf(name string) (traces []string) {
	// The patterns are sound, and a file that cannot be read belongs to a process that has ended.
	for _, kind := range []string{"cgroup", "cmdline", "mountinfo"} {
		files, _ := filepath.Glob("/proc/[0-9]*/" + kind)
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.Contains(string(text), name) {
				traces = append(traces, file)
			}
		}
	}
	cgroups, _ := exec.Command("find", "/sys/fs/cgroup", "-name", name, "-prune").Output()
	disk, _ := filepath.Glob(filepath.Join(os.TempDir(), name))
	return append(append(traces, strings.Fields(string(cgroups))...), disk...)
}
