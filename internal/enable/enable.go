package enable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// StepsToEnable are for the operator, after an [UnknownSetupError] from Enable.
var StepsToEnable = []string{
	"1. In " + config.DefaultFile + ", set mode: observe, and the kubelet's runtime-endpoint, kubelet-root, kubeconfig and node-name.",
	"2. Start the proxy, at each boot too: systemctl enable --now cri-ledger",
	"3. Set the kubelet's container-runtime-endpoint to unix:///run/cri-ledger/cri-ledger.sock,",
	"   or on CRI-O to unix:///run/cri-ledger/" + kubelet.CRIOSuffix + ", and restart it.",
	"4. Check with: cri-ledger doctor",
}

// Enable points the kubelet at the proxy, which gets the given settings besides
// those that are found. If a step fails, all are undone.
func (n Node) Enable(ctx context.Context, given map[string]string) error {
	if err := lock(); err != nil {
		return err
	}
	steps, cfg, err := n.planEnable(ctx, given)
	if err != nil {
		return err
	}
	begun, err := n.take(ctx, steps)
	switch {
	case err != nil:
		return n.undo(context.WithoutCancel(ctx), begun, err)
	case len(steps) == 0:
		n.Say("already done: the kubelet goes through the proxy, in %s mode", cfg.Mode)
	case n.DryRun:
		n.Say("that was a dry run: nothing was changed")
	default:
		n.Say("done: the kubelet goes through the proxy, in %s mode", cfg.Mode)
	}
	return nil
}

// undo stops at a failure, so that the proxy is never taken from under a kubelet that still needs it.
func (n Node) undo(ctx context.Context, begun []step, cause error) error {
	n.Say("that failed, so everything is being put back")
	for _, s := range slices.Backward(begun) {
		if s.undo == nil {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, undoWait)
		err := s.undo(ctx)
		if cancel(); err != nil {
			return fmt.Errorf("%w; nor could everything be put back, so run cri-ledger doctor: %w", cause, err)
		}
	}
	return fmt.Errorf("%w; everything was put back", cause)
}

func (n Node) planEnable(ctx context.Context, given map[string]string) (steps []step, cfg config.Config, _ error) {
	k := kubelet.FindSettings("/")
	kubeletNow, err := showUnit(ctx, kubeletUnit)
	switch {
	case err != nil:
		return nil, cfg, err
	case k == nil && kubeletNow.loaded():
		return nil, cfg, errors.New("the kubelet is not running, so its settings cannot be read; start it first")
	case k == nil:
		return nil, cfg, &UnknownSetupError{Why: "no program named kubelet runs"}
	case k.PID != kubeletNow.get("MainPID"):
		return nil, cfg, &UnknownSetupError{Why: "the kubelet is not the main process of " + kubeletUnit}
	case k.Err != nil:
		return nil, cfg, fmt.Errorf("nothing was changed, as the kubelet would not start again: %w", k.Err)
	}
	settings, err := edit(n.ConfigFile, func(text string) (_ string, err error) {
		if cfg, err = config.Parse([]byte(text)); err != nil {
			return "", err
		}
		edited, err := config.Edit([]byte(text), n.settingsFor(k, cfg, given))
		cfg, _ = config.Parse(edited)
		return string(edited), err
	})
	if err != nil {
		return nil, cfg, err
	}
	runtime, err := cfg.FindRuntime(config.UsualSockets)
	if err != nil {
		return nil, cfg, err
	}
	endpoint := "unix://" + cfg.Listen
	if strings.HasSuffix(runtime, kubelet.CRIOSuffix) && !strings.HasSuffix(endpoint, kubelet.CRIOSuffix) {
		endpoint = "unix://" + n.examiner(cfg).CRIOLink()
	}
	edits, err := pointKubelet(k, kubeletNow, endpoint)
	if err != nil {
		return nil, cfg, err
	}
	if steps, err = n.planProxy(ctx, cfg, settings); err != nil {
		return nil, cfg, err
	}
	if len(edits) == 0 && n.examiner(cfg).SeesKubelet(ctx, patience) {
		return steps, cfg, nil
	}
	more, err := n.planKubelet(cfg, edits, endpoint)
	return append(steps, more...), cfg, err
}

// settingsFor keeps the mode of a node that has the proxy already, and credentials of the operator's choice.
func (n Node) settingsFor(k *kubelet.Settings, now config.Config, given map[string]string) map[string]string {
	settings := map[string]string{"kubelet-root": k.Root, "kubeconfig": cmp.Or(now.Kubeconfig, k.Kubeconfig), "node-name": cmp.Or(k.NodeName, now.NodeName)}
	if !n.examiner(now).IsProxy(k.Endpoint) {
		settings["mode"], settings["runtime-endpoint"] = config.Observe, k.Endpoint
	}
	maps.Copy(settings, given)
	return settings
}

// pointKubelet edits where the kubelet's endpoint counts.
func pointKubelet(k *kubelet.Settings, u unit, endpoint string) (edits []change, _ error) {
	for _, file := range u.environmentFiles() {
		if _, err := edit(file, func(text string) (string, error) { _, _, err := findVariable(text, ""); return text, err }); err != nil {
			return nil, err
		}
	}
	byFlag := kubelet.Flag(k.Args, endpointFlag, "") != ""
	switch file := u.extraArgsFile(); {
	case !byFlag && "unix://"+k.Endpoint == endpoint:
		return nil, nil
	case file != "":
		environment, err := os.ReadFile(filepath.Join("/proc", k.PID, "environ"))
		if err != nil {
			return nil, err
		}
		_, rest, _ := strings.Cut("\x00"+string(environment), "\x00"+extraArgs+"=")
		inherited, _, _ := strings.Cut(rest, "\x00")
		return edit(file, func(text string) (string, error) { return withExtraArg(text, inherited, endpoint) })
	case !byFlag && k.EndpointFile != "":
		return edit(k.EndpointFile, func(text string) (string, error) { return withKey(text, endpoint) })
	}
	found := false
	for _, file := range u.files() {
		more, err := edit(file, func(text string) (string, error) {
			text, has := withFlag(text, endpoint)
			found = found || has
			return text, nil
		})
		if edits = append(edits, more...); err != nil {
			return nil, err
		}
	}
	if !found {
		return nil, &UnknownSetupError{Why: "neither " + kubeletUnit + " nor a config file sets the kubelet's endpoint"}
	}
	return edits, nil
}

// planProxy has the proxy run with cfg, and start at boot.
func (n Node) planProxy(ctx context.Context, cfg config.Config, settings []change) (steps []step, _ error) {
	proxy, err := showUnit(ctx, proxyUnit)
	if err == nil && !proxy.loaded() {
		err = errors.New(proxyUnit + " is not installed: install the package first")
	}
	if err != nil {
		return nil, err
	}
	start := step{[]string{"start " + proxyUnit}, command("start", proxyUnit), command("stop", socketUnit, proxyUnit)}
	if !proxy.stopped() {
		start = step{what: []string{"reload " + proxyUnit}, do: command("reload-or-restart", proxyUnit)}
	}
	for _, c := range settings {
		if !proxy.stopped() {
			steps = append(steps, step{undo: start.do}) // once the file is back
		}
		steps = append(steps, changeStep(c))
	}
	if status, err := doctor.ProxyStatus(ctx, cfg.Listen, patience); len(steps) > 0 || err != nil || n.unfit(status, cfg) != nil {
		steps = append(steps, start, step{do: func(ctx context.Context) error {
			return n.await(ctx, func() (bool, error) {
				status, err := doctor.ProxyStatus(ctx, cfg.Listen, patience)
				if err != nil {
					return false, fmt.Errorf("the proxy does not answer at %s: %w", cfg.Listen, err)
				}
				return len(status.GetOverridden()) > 0 && status.GetRuntimeError() == "", n.unfit(status, cfg)
			})
		}})
	}
	if proxy.get("UnitFileState") != "enabled" {
		steps = append(steps, step{[]string{"have it start at boot"}, command("enable", proxyUnit), command("disable", proxyUnit)})
	}
	return steps, nil
}

// unfit says why the proxy is not yet one to put under a kubelet.
func (n Node) unfit(status *adminpb.StatusResponse, cfg config.Config) error {
	if why := cmp.Or(status.GetDegraded(), status.GetRuntimeError(), status.GetLedgerError()); why != "" {
		return errors.New("the proxy is not well: " + why)
	}
	if status.GetVersion() != n.Version {
		return fmt.Errorf("%s runs version %s, and this program is %s", proxyUnit, status.GetVersion(), n.Version)
	}
	for key, want := range cfg.Settings() {
		// A flag or variable of the unit outranks the file, and is the operator's to choose but for these two.
		chosen := slices.Contains(status.GetOverridden(), key) && key != "mode" && key != "runtime-endpoint"
		if got := status.GetSettings()[key]; got != want && want != "" && !chosen {
			return fmt.Errorf("the proxy runs with %s %q, not %q: see systemctl cat cri-ledger", key, got, want)
		}
	}
	return nil
}

func (n Node) planKubelet(cfg config.Config, edits []change, endpoint string) (steps []step, _ error) {
	if len(edits) > 0 {
		backup, err := n.backupStep(edits)
		if err != nil {
			return nil, err
		}
		steps = append(steps, backup)
	}
	restarted := false
	steps = append(steps, step{undo: func(ctx context.Context) error { // once the files are back
		if !restarted {
			return nil
		}
		return n.restartKubelet(ctx, func() error { return nil })
	}})
	for _, c := range edits {
		steps = append(steps, changeStep(c))
	}
	return append(steps, step{what: []string{"restart " + kubeletUnit + ", and wait until it lists pods through the proxy"}, do: func(ctx context.Context) error {
		if err := oneshot.Probe(strings.TrimPrefix(endpoint, "unix://")); err != nil {
			return err
		}
		restarted = true
		return n.restartKubelet(ctx, func() error {
			if status, _ := doctor.ProxyStatus(ctx, cfg.Listen, patience); time.Since(status.GetKubeletSeenAt().AsTime()) > patience {
				return errors.New("the kubelet lists no pods through the proxy: see journalctl -u kubelet")
			}
			return nil
		})
	}}), nil
}
