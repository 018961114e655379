package enable

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Host is the node as a privileged pod in its PID namespace reaches it. Unlike a
// hostPath of /, that gives the pod no copy of other pods' mounts to keep busy.
type Host struct{ Stdout, Stderr io.Writer }

const (
	hostRoot = "/proc/1/root"
	// prefix has the tarball's files, in the image and on the node.
	prefix = "/usr/local"
)

// Install copies the image's files to the node, and has a proxy that runs hand over to them.
func (h Host) Install(ctx context.Context) error {
	if _, err := os.Stat(hostRoot + "/run/systemd/system"); err != nil {
		return fmt.Errorf("the pod needs hostPID, privileges and a node with systemd: %w", err)
	}
	if _, err := os.Stat(hostRoot + "/usr/bin/cri-ledger"); err == nil {
		return fmt.Errorf("this node has the deb or the rpm, which files in %s would hide: upgrade that, or keep the DaemonSet off the node", prefix)
	}
	changed := false
	err := filepath.WalkDir(prefix, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		text, err := os.ReadFile(path)
		if old, _ := os.ReadFile(hostRoot + path); err != nil || bytes.Equal(old, text) {
			return err
		}
		changed = true
		return replaceEntry(hostRoot+path, text, info.Mode())
	})
	if err == nil {
		err = h.run(ctx, "systemctl", "daemon-reload")
	}
	if err == nil && changed {
		err = h.run(ctx, "systemctl", "try-reload-or-restart", proxyUnit)
	}
	return err
}

// Ledger runs the node's cri-ledger.
func (h Host) Ledger(ctx context.Context, args ...string) error {
	return h.run(ctx, append([]string{prefix + "/bin/cri-ledger"}, args...)...)
}

// run has systemd run a command, so that it has the node's namespaces, and
// goes on to its end if the pod is deleted meanwhile.
func (h Host) run(ctx context.Context, argv ...string) error {
	cmd := exec.CommandContext(ctx, "/usr/bin/env", append([]string{
		"systemd-run", "--quiet", "--wait", "--pipe", "--collect", "--property=LogLevelMax=warning", "--",
	}, argv...)...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{"PATH=/usr/bin:/bin"}, "/", &syscall.SysProcAttr{Chroot: hostRoot}
	cmd.Stdout, cmd.Stderr = h.Stdout, h.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%v on the node: %w", argv, err)
	}
	return nil
}
