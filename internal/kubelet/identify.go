package kubelet

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/state"
)

// Identify tells the kubelet from other clients: it runs as root, under the
// name of a kubelet. The Caller is made of the boot id, the process id and the
// process's start time. On any doubt it is state.Other, as it is for a peer
// outside our PID namespace.
func Identify(conn *net.UnixConn) state.Caller {
	peer := peerOf(conn)
	if peer == nil || peer.Uid != 0 || peer.Pid <= 0 {
		return state.Other
	}
	// Both files are read through one handle, so they are of one process.
	proc, err := os.OpenRoot(fmt.Sprintf("/proc/%d", peer.Pid))
	if err != nil {
		return state.Other
	}
	defer func() { _ = proc.Close() }()
	cmdline, err := proc.ReadFile("cmdline")
	if err != nil || !isKubelet(string(cmdline)) {
		return state.Other
	}
	stat, err := proc.ReadFile("stat")
	if err != nil {
		return state.Other
	}
	started := startTime(string(stat))
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || started == "" {
		return state.Other
	}
	return state.Caller(fmt.Sprintf("%s/%d/%s", strings.TrimSpace(string(boot)), peer.Pid, started))
}

// peerOf returns nil if the peer's credentials cannot be had.
func peerOf(conn *net.UnixConn) *unix.Ucred {
	if conn == nil {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	var peer *unix.Ucred
	if raw.Control(func(fd uintptr) {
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
	switch strings.TrimSpace(filepath.Base(program)) {
	case "kubelet", "kubelite", "k3s-server", "k3s-agent", "k3s server", "k3s agent":
		return true
	case "k3s":
		command, _, _ := strings.Cut(args, "\x00")
		return command == "server" || command == "agent"
	}
	return false
}

// startTime picks the 22nd field of /proc/PID/stat. The second is a name in
// parentheses, which may hold anything.
func startTime(stat string) string {
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 {
		return ""
	}
	return fields[19]
}
