package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Freeze stops a daemon with SIGSTOP.
func (n *Node) Freeze(name string) (thaw func()) {
	n.t.Helper()
	process := n.Process(name)
	n.Must(process.Signal(syscall.SIGSTOP))
	n.awaitFrozen(fmt.Sprint("/proc/", process.Pid))
	return func() { n.Must(process.Signal(syscall.SIGCONT)) }
}

// Freeze stops the main process with SIGSTOP.
func (s Service) Freeze() (thaw func()) {
	s.n.t.Helper()
	pid := s.PID()
	s.n.Run("sh", "-c", "kill -STOP "+pid)
	s.n.awaitFrozen(s.n.Path("/proc", pid))
	return func() { s.n.Run("sh", "-c", "kill -CONT "+pid) }
}

// The signal goes to one thread. On a busy machine the others work on until that one has had its turn.
func (n *Node) awaitFrozen(procDir string) {
	n.t.Helper()
	n.Await("each thread to stand still", func() bool {
		threads, _ := filepath.Glob(procDir + "/task/*/status") // the pattern is sound
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(thread string) bool {
			status, _ := os.ReadFile(thread) // one that has ended is not listed the next time
			return !strings.Contains(string(status), "State:\tT")
		})
	})
}
