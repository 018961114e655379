package enable

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

const (
	kubeletUnit = "kubelet.service"
	proxyUnit   = "cri-ledger.service"
	socketUnit  = "cri-ledger.socket"
)

func systemctl(ctx context.Context, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "systemctl", args...)
	// A second Ctrl-C at the terminal must not reach the commands that put things back.
	cmd.Stderr, cmd.SysProcAttr = &stderr, &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, strings.Join(strings.Fields(stderr.String()), " "))
	}
	return string(out), nil
}

// command makes a call of systemctl into a step's action.
func command(args ...string) func(context.Context) error {
	return func(ctx context.Context) error { _, err := systemctl(ctx, args...); return err }
}

// unit is the properties of one, as systemctl shows them.
type unit map[string][]string

func showUnit(ctx context.Context, name string) (unit, error) {
	out, err := systemctl(ctx, "show", name, "--property",
		"LoadState,ActiveState,UnitFileState,MainPID,NRestarts,ExecStart,FragmentPath,DropInPaths,EnvironmentFiles,NeedDaemonReload")
	u := unit{}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		u[key] = append(u[key], value)
	}
	return u, err
}

func (u unit) get(key string) string { return strings.Join(u[key], " ") }

func (u unit) loaded() bool { return u.get("LoadState") == "loaded" }

// stopped is false for a unit that is between two tries at a start.
func (u unit) stopped() bool { return u.get("ActiveState") == "inactive" }

func (u unit) environmentFiles() (files []string) {
	for _, value := range u["EnvironmentFiles"] {
		path, _, _ := strings.Cut(value, " (ignore_errors=")
		files = append(files, path)
	}
	return files
}

// files returns all from which its command line is made.
func (u unit) files() []string {
	return slices.Concat(strings.Fields(u.get("FragmentPath")), strings.Fields(u.get("DropInPaths")), u.environmentFiles())
}

// extraArgsFile returns the operator's file in a unit that is laid out as kubeadm's, or "".
func (u unit) extraArgsFile() string {
	for _, file := range slices.Backward(u.environmentFiles()) {
		if strings.Contains(u.get("ExecStart"), " $"+extraArgs+" ;") && (file == "/etc/default/kubelet" || file == "/etc/sysconfig/kubelet") {
			return file
		}
	}
	return ""
}
