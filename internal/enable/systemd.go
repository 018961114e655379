package enable

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"
)

const (
	kubeletUnit = "kubelet.service"
	proxyUnit   = "cri-ledger.service"
	socketUnit  = "cri-ledger.socket"
	localUnits  = "/etc/systemd/system"
)

// booted is false where a machine image is built, and systemd does not run.
func booted() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	// A second Ctrl-C at the terminal must not reach the commands that put things back.
	cmd.Stderr, cmd.SysProcAttr = &stderr, &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.Join(strings.Fields(stderr.String()), " "))
	}
	return string(out), err
}

func systemctl(ctx context.Context, args ...string) error {
	_, err := output(ctx, "systemctl", args...)
	return err
}

// command makes a call of systemctl into a step's action.
func command(args ...string) func(context.Context) error {
	return func(ctx context.Context) error { return systemctl(ctx, args...) }
}

func reloadUnits(ctx context.Context) error {
	if !booted() {
		return nil
	}
	return systemctl(ctx, "daemon-reload")
}

// unit is the properties of one, as systemctl shows them.
type unit map[string][]string

func showUnit(ctx context.Context, name string) (unit, error) {
	if !booted() {
		state, _ := output(ctx, "systemctl", "is-enabled", name) // it fails for each answer but yes
		return unit{"Id": {name}, "ActiveState": {"inactive"}, "MainPID": {"0"}, "UnitFileState": {strings.TrimSpace(state)}}, nil
	}
	out, err := output(ctx, "systemctl", "show", name, "--property",
		"ActiveState,UnitFileState,MainPID,NRestarts,FragmentPath,DropInPaths,EnvironmentFiles")
	u := unit{"Id": {name}}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		u[key] = append(u[key], value)
	}
	return u, err
}

func (u unit) get(key string) string { return strings.Join(u[key], " ") }

func (u unit) name() string { return u.get("Id") }

func (u unit) installed() bool {
	return u.get("UnitFileState") != "" && u.get("UnitFileState") != "not-found"
}

func (u unit) enabled() bool { return u.get("UnitFileState") == "enabled" }

func (u unit) running() bool { return u.get("MainPID") != "0" }

// stopped is false for a unit that is between two tries at a start.
func (u unit) stopped() bool { return u.get("ActiveState") == "inactive" }

// files returns all from which its command line is made.
func (u unit) files() []string {
	files := slices.Concat(strings.Fields(u.get("FragmentPath")), strings.Fields(u.get("DropInPaths")))
	for _, value := range u["EnvironmentFiles"] {
		path, _, _ := strings.Cut(value, " (ignore_errors=")
		files = append(files, path)
	}
	return files
}

// dropInRoot is localUnits, or the unit's own folder if systemd has been given a search path without that.
func (u unit) dropInRoot(ctx context.Context) string {
	fragment := u.get("FragmentPath")
	if fragment == "" {
		return localUnits
	}
	searched, err := output(ctx, "systemctl", "show", "--value", "--property", "UnitPath")
	if err == nil && !slices.Contains(strings.Fields(searched), localUnits) {
		return filepath.Dir(fragment)
	}
	return localUnits
}

// execStart returns the words of its command, with their variables. systemctl would not show where each ends.
func (u unit) execStart(ctx context.Context) ([]string, error) {
	if u.get("FragmentPath") == "" {
		return nil, nil
	}
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	property, err := conn.GetServicePropertyContext(ctx, u.name(), "ExecStart")
	if err != nil {
		return nil, err
	}
	commands, _ := property.Value.Value().([][]any)
	if len(commands) == 0 {
		return nil, fmt.Errorf("%s has no ExecStart", u.name())
	}
	words, _ := commands[0][1].([]string)
	return words, nil
}
