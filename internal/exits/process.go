package exits

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is a container's first. A nil one is not known.
type process struct {
	pidfd *os.File
	fd    int
	// dir is in /proc. It is this process's while its stat has this start time.
	dir, startTime string
}

// The fields of /proc/PID/stat, as proc(5) counts them.
const statState, statFlags, statStartTime, statExitCode = 3, 9, 22, 52

// openProcess returns nil unless the process in the file is proven to be the
// container's, by a cgroup that is named after it. Under gVisor or Kata it is not.
func openProcess(pidFile, id string) *process {
	text, _ := os.ReadFile(pidFile) // then it is no number
	pid, err := strconv.Atoi(string(bytes.TrimSpace(text)))
	if err != nil {
		return nil
	}
	p := &process{dir: "/proc/" + strconv.Itoa(pid)}
	p.startTime = p.readStat()[statStartTime]
	if p.fd, err = unix.PidfdOpen(pid, 0); err != nil {
		return nil
	}
	err = unix.SetNonblock(p.fd, true)
	p.pidfd = os.NewFile(uintptr(p.fd), "pidfd")
	cgroups, _ := os.ReadFile(p.dir + "/cgroup") // then it proves nothing
	if err != nil || !bytes.Contains(cgroups, []byte(id)) || p.stat(statState) == "" {
		p.close()
		return nil
	}
	return p
}

func (p *process) close() {
	if p != nil {
		_ = p.pidfd.Close() // it was only read
	}
}

func (p *process) readStat() (fields [statExitCode + 1]string) {
	text, _ := os.ReadFile(p.dir + "/stat") // the process may be gone
	copy(fields[statState:], strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])))
	return fields
}

// stat returns "" once the process is gone.
func (p *process) stat(field int) string {
	if fields := p.readStat(); fields[statStartTime] == p.startTime {
		return fields[field]
	}
	return ""
}

// hasExeced reports whether the runtime's process has become the workload.
func (p *process) hasExeced() bool {
	if p == nil {
		return false
	}
	const forkedWithNoExec = 0x40
	flags, err := strconv.ParseUint(p.stat(statFlags), 10, 32)
	return err == nil && flags&forkedWithNoExec == 0
}

func (p *process) hasEnded() bool {
	for {
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

func (p *process) wait(ctx context.Context) error {
	conn, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = p.pidfd.SetReadDeadline(time.Now()) })() // it fails only once it is closed
	return conn.Read(func(uintptr) bool { return p.hasEnded() })
}

// exitCode returns that of a process that has ended, as a runtime gives it. A zombie
// has it, and from Linux 6.15 on the pidfd has it once the zombie is collected.
func (p *process) exitCode() (code int32, known bool) {
	// To a reader who may not trace the process, stat shows 0. This link is refused to the same readers.
	_, refused := os.Readlink(p.dir + "/ns/pid")
	number, err := strconv.ParseUint(p.stat(statExitCode), 10, 32)
	status := unix.WaitStatus(number)
	if refused != nil || err != nil {
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		if unix.IoctlPidfdInfo(p.fd, &info) != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
			return 0, false
		}
		status = unix.WaitStatus(info.Exit_code)
	}
	if status.Signaled() {
		return 128 + int32(status.Signal()), true
	}
	return int32(status.ExitStatus()), true
}
