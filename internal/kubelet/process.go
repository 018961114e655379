package kubelet

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/state"
)

// BootID returns the kernel's id of this boot, or "" if it cannot be read.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// Identify tells the kubelet from other clients: it runs as root, under the
// name of a kubelet. The Caller is made of the boot id, the process id and the
// process's start time. On any doubt it is state.Other, as it is for a peer
// outside our PID namespace.
func Identify(conn *net.UnixConn) state.Caller {
	if peer := peerOf(conn); peer != nil && peer.Uid == 0 {
		return identify(fmt.Sprint(peer.Pid))
	}
	return state.Other
}

// PeerName names a client for the operator, as in "crictl[4711]".
func PeerName(conn *net.UnixConn) string {
	peer := peerOf(conn)
	if peer == nil || peer.Pid == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%s[%d]", strings.ToValidUTF8(strings.TrimSpace(procFile(fmt.Sprint(peer.Pid), "comm")), ""), peer.Pid)
}

func identify(pid string) state.Caller {
	// The same process must be there before and after, as a PID is used again.
	if process := processID(pid); isKubelet(procFile(pid, "cmdline")) && process == processID(pid) {
		return process
	}
	return state.Other
}

// processID is state.Other for a process that has ended.
func processID(pid string) state.Caller {
	if started := startTime(procFile(pid, "stat")); started != "" && BootID() != "" {
		return state.Caller(BootID() + "/" + pid + "/" + started)
	}
	return state.Other
}

func procFile(pid, name string) string { return readText("/proc", pid, name) }

func readText(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...)) // the process may have ended
	return string(text)
}

// peerOf returns nil if the peer's credentials cannot be had.
func peerOf(conn *net.UnixConn) (peer *unix.Ucred) {
	if conn == nil {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}) != nil || err != nil {
		return nil
	}
	return peer
}

// isKubelet goes by the command line and not the executable, as k3s's one
// executable is its crictl too. k3s rewrites its arguments into one, "k3s server".
func isKubelet(cmdline string) bool {
	program, args, _ := strings.Cut(cmdline, "\x00")
	command, _, _ := strings.Cut(args, "\x00")
	switch strings.TrimSpace(filepath.Base(program)) {
	case "kubelet", "kubelite", "k3s-server", "k3s-agent", "k3s server", "k3s agent":
		return true
	case "k3s":
		return command == "server" || command == "agent"
	case "microshift":
		return command == "run" || strings.HasPrefix(command, "-")
	}
	return false
}

// startTime picks the 22nd field of /proc/PID/stat, unless the third says that the
// process is a zombie. The second is a name in parentheses, which may hold anything.
func startTime(stat string) string {
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 || fields[0] == "Z" {
		return ""
	}
	return fields[19]
}

// searchEvery is less than a kubelet takes from its start to its first call about a pod.
const searchEvery = time.Second

// Finder keeps track of the node's kubelet: whether one runs, whether it calls
// the proxy, and whether it uses Root.
type Finder struct {
	Root string

	mu       sync.Mutex
	kubelet  state.Kubelet
	searched time.Time
	// stat is that file of the process statOf. It stays open, as each step reads it.
	stat   *os.File
	statOf state.Caller
}

// Called takes in a call to the runtime service from a kubelet, and reports whether it is that one's first.
func (f *Finder) Called(process state.Caller) (first bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if first = f.kubelet.Process != process || f.kubelet.State != state.KubeletConnected; first {
		f.kubelet, f.searched = state.Kubelet{State: state.KubeletConnected, Process: process}, time.Time{}
	}
	return first
}

// Look returns how the kubelet stands. One that has ended is noticed at once, and a new one within a second.
func (f *Finder) Look() state.Kubelet {
	f.mu.Lock()
	defer f.mu.Unlock()
	k := &f.kubelet
	if k.Process != state.Other && !f.runs(k.Process) {
		*k, f.searched = state.Kubelet{}, time.Time{}
	}
	// A kubelet that is not recognised has no process to check, so it vouches for the root only if it answers now.
	unrecognised := k.Process == state.Other && k.UsesRoot
	if !unrecognised && (k.UsesRoot || time.Since(f.searched) < searchEvery) {
		return *k
	}
	f.searched = time.Now()
	owner, served := f.rootOwner()
	switch {
	case k.Process != state.Other:
	case served && owner == state.Other:
		*k = state.Kubelet{State: state.KubeletUnknown}
	case served:
		*k = state.Kubelet{State: state.KubeletBypassing, Process: owner}
	default:
		*k = search()
	}
	k.UsesRoot = served && owner == k.Process || k.Process != state.Other && f.namesRoot(pidOf(k.Process))
	return *k
}

func (f *Finder) runs(process state.Caller) bool {
	if pid := pidOf(process); f.stat == nil || f.statOf != process {
		_ = f.stat.Close() // only read, and perhaps nil
		// The first thread's is cheaper than the sum of all.
		f.stat, _ = os.Open(filepath.Join("/proc", pid, "task", pid, "stat"))
		f.statOf = process
	}
	var text [1024]byte
	n, _ := f.stat.ReadAt(text[:], 0) // it fails once the process has ended
	return startTime(string(text[:n])) == filepath.Base(string(process))
}

func pidOf(process state.Caller) string { return filepath.Base(filepath.Dir(string(process))) }

// rootOwner asks who listens on a socket that every kubelet opens in its root, a moment after its start.
func (f *Finder) rootOwner() (owner state.Caller, served bool) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(f.Root, "pod-resources", "kubelet.sock")})
	if err != nil {
		return state.Other, false
	}
	defer conn.Close()
	return Identify(conn), true
}

// namesRoot reads the flag, which only the kubelet's own program is sure to show.
func (f *Finder) namesRoot(pid string) bool {
	args := strings.Split(procFile(pid, "cmdline"), "\x00")
	root := Flag(args, "root-dir", "/var/lib/kubelet")
	theirs, theirErr := os.Stat(root)
	ours, ourErr := os.Stat(f.Root)
	return filepath.Base(args[0]) == "kubelet" && filepath.IsAbs(root) && theirErr == nil && ourErr == nil && os.SameFile(theirs, ours)
}

// Flag returns the last value of a flag among a kubelet's arguments, as that one wins.
func Flag(args []string, name, otherwise string) string {
	for i, arg := range slices.Backward(args) {
		switch key, value, joined := strings.Cut(arg, "="); {
		case strings.ReplaceAll(key, "_", "-") != "--"+name:
		case joined:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return otherwise
}

func search() state.Kubelet {
	pids, err := Candidates("/proc")
	if err != nil || processID("1") == state.Other { // hidepid would hide the kubelet too
		return state.Kubelet{State: state.KubeletUnknown}
	}
	for _, pid := range pids {
		if process := identify(pid); process != state.Other {
			return state.Kubelet{State: state.KubeletBypassing, Process: process}
		}
	}
	return state.Kubelet{State: state.KubeletStopped}
}

var kubeletName = regexp.MustCompile(`^(kubel|k3s|microshift\n)`)

// Candidates returns the processes in proc that may be this node's kubelet. It goes by
// their names, as reading a command line can hang. A kubelet in a container is another node's.
func Candidates(proc string) (pids []string, _ error) {
	namespaceDepth := func(pid string) int {
		_, rest, _ := strings.Cut(readText(proc, pid, "status"), "\nNSpid:")
		line, _, _ := strings.Cut(rest, "\n")
		return len(strings.Fields(line))
	}
	entries, err := os.ReadDir(proc)
	for _, entry := range entries {
		pid := entry.Name()
		if entry.IsDir() && kubeletName.MatchString(readText(proc, pid, "comm")) && namespaceDepth(pid) == namespaceDepth("self") {
			pids = append(pids, pid)
		}
	}
	return pids, err
}
