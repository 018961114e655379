package enable

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// kubeletService is the unit that runs the node's kubelet, or that will.
type kubeletService struct {
	unit
	// rancher is nil unless that is k3s or RKE2.
	rancher *kubelet.Rancher
	// settings is nil if they cannot be known until the kubelet starts.
	settings *kubelet.Settings
	// pid is empty unless the kubelet runs.
	pid string
}

var kubeletUnits = []string{kubeletUnit, "k3s.service", "k3s-agent.service", "rke2-server.service", "rke2-agent.service"}

// findKubelet returns an [UnknownSetupError] along with what it has found, if a kubelet runs that none of those units has.
func findKubelet(ctx context.Context) (s kubeletService, err error) {
	if s.unit, err = chooseUnit(ctx); err != nil {
		return s, err
	}
	process := kubelet.FindSettings("/")
	if name := distribution(s.unit); name != "kubelet" {
		s.rancher = &kubelet.Rancher{Name: name}
		s.rancher.Args, err = s.execStart(ctx)
		if s.settings = s.rancher.Settings(); s.running() {
			if s.pid = s.get("MainPID"); process != nil { // RKE2's is a process of its own
				s.pid = process.PID
			}
			return s, err
		}
	}
	others, _ := kubelet.Candidates("/proc") // an image may be built with no /proc
	switch {
	case process != nil && errors.Is(process.Err, fs.ErrNotExist): // it fails again and again until kubeadm has joined the node
	case process != nil && process.PID == s.get("MainPID"):
		s.settings, s.pid = process, process.PID
	case process != nil || len(others) > 0 && (s.stopped() || s.running()):
		s.settings = process
		return s, &UnknownSetupError{Why: "the kubelet is not the main process of " + s.name()}
	}
	return s, err
}

// chooseUnit takes the one that runs, or else one that is installed or has its config folder, or else the kubelet's own.
func chooseUnit(ctx context.Context) (unit, error) {
	var units []unit
	for _, name := range kubeletUnits {
		u, err := showUnit(ctx, name)
		if err != nil {
			return nil, err
		}
		units = append(units, u)
	}
	hasFolder := func(u unit) bool {
		_, err := os.Stat(filepath.Join("/etc/rancher", distribution(u)))
		return err == nil
	}
	for _, fits := range []func(unit) bool{unit.running, unit.enabled, unit.installed, hasFolder} {
		if i := slices.IndexFunc(units, fits); i >= 0 {
			return units[i], nil
		}
	}
	return units[0], nil
}

func distribution(u unit) string {
	name, _, _ := strings.Cut(strings.TrimSuffix(u.name(), ".service"), "-")
	return name
}

// ownFile is the one that enable adds. It is read last.
func (s kubeletService) ownFile(ctx context.Context) string {
	if s.rancher != nil {
		return filepath.Join(s.rancher.ConfigDir(), "zz-cri-ledger.yaml")
	}
	return filepath.Join(s.dropInRoot(ctx), kubeletUnit+".d", "zz-cri-ledger.conf")
}
