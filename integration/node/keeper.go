package node

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP

// Supported returns why this process cannot start a node, or nil if it can.
func Supported() error {
	probe := exec.Command("nsenter", "--version")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	if err := probe.Run(); err != nil {
		return fmt.Errorf("a node needs root and the right to make namespaces: %w", err)
	}
	hierarchies, err := hierarchiesOf("self")
	if err != nil {
		return err
	}
	for _, h := range hierarchies {
		if err := unix.Access(h.Dir, unix.W_OK); err != nil {
			return fmt.Errorf("a node needs to make cgroups in %s: %w", h.Dir, err)
		}
	}
	return nil
}

// A keeper owns all that the node has on the host.
type keeper struct {
	settings
	init *exec.Cmd
}

// runKeeper boots the node for each line on standard input and answers with
// init's PID. At the end of the input it removes the node.
func runKeeper() (err error) {
	// The keeper outlives a signal that ends the driver. A handler, unlike an
	// ignored signal, is not handed down to init.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	var k keeper
	if err := json.Unmarshal([]byte(os.Args[1]), &k.settings); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, k.halt(), os.RemoveAll(k.Disk)) }()
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		if err := k.halt(); err != nil {
			return err
		}
		if err := k.boot(); err != nil {
			return err
		}
		fmt.Println(k.init.Process.Pid)
	}
	return nil
}

// cgroup returns the node's own cgroup in a hierarchy. Under v2 a cgroup with
// processes in it hands down no controllers, so there it is a child of the root.
func (k *keeper) cgroup(h hierarchy) string {
	if h.Mount == cgroupRoot {
		return filepath.Join(h.Mount, filepath.Base(k.Disk))
	}
	return filepath.Join(h.Dir, filepath.Base(k.Disk))
}

func (k *keeper) boot() error {
	cmd, err := helperCommand(initName, k.settings)
	if err != nil {
		return err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true, Pdeathsig: unix.SIGKILL}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	// A cgroup namespace is rooted where its maker is, so the keeper steps into
	// the node's cgroups to start init, and out again.
	for _, h := range k.Hierarchies {
		err = errors.Join(err, h.create(k.cgroup(h)), join(k.cgroup(h)))
	}
	if err == nil {
		if err = cmd.Start(); err == nil {
			k.init = cmd
		}
	}
	for _, h := range k.Hierarchies {
		err = errors.Join(err, join(h.Dir))
	}
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(ready, make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for init: %w", err)
	}
	return nil
}

// halt kills init, which ends every process of the node and with them its mounts.
func (k *keeper) halt() (err error) {
	if k.init != nil {
		err = k.init.Process.Kill()
		// runc may freeze a cgroup in its last moment, so the thaw is repeated until init is a zombie.
		Within(Patience, func() bool {
			for _, h := range k.Hierarchies {
				h.thaw(k.cgroup(h))
			}
			var ended unix.Siginfo
			return unix.Waitid(unix.P_PID, k.init.Process.Pid, &ended, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || ended.Signo != 0
		})
		_ = k.init.Wait() // reports the kill
		k.init = nil
	}
	for _, h := range k.Hierarchies {
		err = errors.Join(err, removeCgroups(k.cgroup(h)))
	}
	return err
}
