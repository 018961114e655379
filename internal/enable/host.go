package enable

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// Host is the node as a privileged pod in its PID namespace reaches it. Unlike a
// hostPath of /, that gives the pod no copy of other pods' mounts to keep busy.
type Host struct {
	// Prefix is where the node has the tarball's files.
	Prefix         string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

const (
	hostRoot = "/proc/1/root"
	// ImagePrefix has those files in the image.
	ImagePrefix = "/usr/local"
	// copiedUnit begins a unit's copy, which is needed as systemd searches no other prefix.
	copiedUnit = "# Written by the DaemonSet of cri-ledger.\n"
)

// plainPath needs no quotes in a unit or in PATH.
var plainPath = regexp.MustCompile(`^(/[\w.-]+)+$`)

// Install copies the image's files to the node, and has a proxy that runs hand over to them.
func (h Host) Install(ctx context.Context) error {
	if !plainPath.MatchString(h.Prefix) {
		return fmt.Errorf("the prefix %q is not a plain absolute path, such as /opt/cri-ledger", h.Prefix)
	}
	if _, err := os.Stat(hostRoot + "/run/systemd/system"); err != nil {
		return fmt.Errorf("the pod needs hostPID, privileges and a node with systemd: %w", err)
	}
	if _, err := os.Stat(hostRoot + "/usr/bin/cri-ledger"); err == nil {
		return fmt.Errorf("this node has the deb or the rpm, which files in %s would hide: upgrade that, or keep the DaemonSet off the node", h.Prefix)
	}
	// A reload runs the program at the path that the proxy was started by.
	verb := "try-reload-or-restart"
	show := h.command(ctx, "systemctl", "show", "--property=ExecStart", proxyUnit)
	show.Stdout = nil
	if was, err := show.Output(); err != nil {
		return fmt.Errorf("run systemctl on the node: %w", err)
	} else if !bytes.Contains(was, []byte("path="+h.Prefix+"/bin/")) {
		verb = "try-restart"
	}
	changed, err := h.copyFiles()
	if err == nil {
		err = h.Run(ctx, "systemctl", "daemon-reload")
	}
	if err == nil && (changed || verb == "try-restart") {
		err = h.Run(ctx, "systemctl", verb, proxyUnit)
	}
	return err
}

func (h Host) copyFiles() (changed bool, err error) {
	err = filepath.WalkDir(ImagePrefix, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, statErr := entry.Info()
		text, readErr := os.ReadFile(path)
		if err := cmp.Or(statErr, readErr); err != nil {
			return err
		}
		target := hostRoot + h.Prefix + strings.TrimPrefix(path, ImagePrefix)
		if name := entry.Name(); name == proxyUnit || name == socketUnit {
			unitCopy := filepath.Join(hostRoot, localUnits, name)
			if h.Prefix != ImagePrefix {
				target, text = unitCopy, []byte(copiedUnit+strings.ReplaceAll(string(text), ImagePrefix+"/", h.Prefix+"/"))
			} else if old, _ := os.ReadFile(unitCopy); bytes.HasPrefix(old, []byte(copiedUnit)) {
				err = os.Remove(unitCopy)
			}
		}
		if old, _ := os.ReadFile(target); err != nil || bytes.Equal(old, text) {
			return err
		}
		changed = true
		return replaceEntry(target, text, info.Mode())
	})
	return changed, err
}

// Run runs a program of the node. If ctx ends, that gets SIGTERM and is waited for.
func (h Host) Run(ctx context.Context, argv ...string) error {
	if err := h.command(ctx, argv...).Run(); err != nil {
		return fmt.Errorf("%s on the node: %w", strings.Join(argv, " "), err)
	}
	return nil
}

// Exec replaces this process with a program of the node, which so has its signals and gives its exit code.
func (h Host) Exec(argv ...string) error {
	cmd := h.command(context.Background(), argv...)
	if err := errors.Join(syscall.Chroot(hostRoot), os.Chdir("/")); err != nil {
		return fmt.Errorf("the pod needs hostPID and privileges: %w", err)
	}
	return syscall.Exec(cmd.Path, cmd.Args, cmd.Env)
}

// command enters the node's namespaces with the node's own nsenter, as the image has no other program.
func (h Host) command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/usr/bin/env", append([]string{"nsenter", "--target=1", "--mount", "--uts", "--ipc", "--net", "--cgroup", "--"}, argv...)...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{"PATH=" + h.Prefix + "/bin:/usr/bin:/bin"}, "/", &syscall.SysProcAttr{Chroot: hostRoot}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = h.Stdin, h.Stdout, h.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}
