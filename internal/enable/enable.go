package enable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
)

// StepsToEnable are for the operator, after an [UnknownSetupError] from Enable.
var StepsToEnable = []string{
	"1. In " + config.DefaultFile + ", set mode: observe, and the kubelet's runtime-endpoint, kubelet-root, kubeconfig and node-name.",
	"2. Start the proxy, at each boot too: systemctl enable --now cri-ledger",
	"3. Set the kubelet's container-runtime-endpoint to unix:///run/cri-ledger/cri-ledger.sock,",
	"   or on CRI-O to unix:///run/cri-ledger/" + kubelet.CRIOSuffix + ", and restart it.",
	"   On k3s and RKE2 give it as a kubelet-arg: their own option of that name turns their containerd off.",
	"4. Check with: cri-ledger doctor",
}

// Enable points the kubelet at the proxy. If a step fails, all are undone.
func (n Node) Enable(ctx context.Context, choices Choices) error {
	if err := lock(); err != nil {
		return err
	}
	s, err := findKubelet(ctx)
	if err != nil {
		return err
	}
	steps, cfg, err := n.planEnable(ctx, s, choices)
	if err != nil {
		return err
	}
	outcome := "the kubelet goes through the proxy"
	if s.pid == "" {
		outcome = "no kubelet runs, and the next will go through the proxy"
	}
	begun, err := n.take(ctx, steps)
	switch {
	case err != nil:
		return n.undo(context.WithoutCancel(ctx), begun, err)
	case len(steps) == 0:
		n.Say("already done: %s, in %s mode", outcome, cfg.Mode)
	case n.DryRun:
		n.Say("that was a dry run: nothing was changed")
	default:
		n.Say("done: %s, in %s mode", outcome, cfg.Mode)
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

func (n Node) planEnable(ctx context.Context, s kubeletService, choices Choices) (steps []step, cfg config.Config, _ error) {
	proxy, err := showUnit(ctx, proxyUnit)
	switch {
	case err != nil:
		return nil, cfg, err
	case !proxy.installed():
		return nil, cfg, errors.New(proxyUnit + " is not installed: install the package first")
	case s.settings != nil && s.settings.Err != nil:
		return nil, cfg, fmt.Errorf("nothing was changed, as the kubelet would not start again: %w", s.settings.Err)
	}
	settings, cfg, err := n.planSettings(s.settings, choices, proxy.enabled())
	if err != nil {
		return nil, cfg, err
	}
	if steps, err = n.planProxy(ctx, proxy, cfg, settings, s.pid != ""); err != nil {
		return nil, cfg, err
	}
	found, foundErr := n.planFound(s.settings, cfg)
	more, err := n.planKubelet(ctx, s, cfg)
	return slices.Concat(steps, found, more), cfg, errors.Join(foundErr, err)
}

// planKubelet has each later kubelet start on the proxy, and restarts one that runs without it.
func (n Node) planKubelet(ctx context.Context, s kubeletService, cfg config.Config) ([]step, error) {
	text, err := n.ownText(s, cfg)
	if err != nil {
		return nil, err
	}
	own, err := write(s.ownFile(ctx), text)
	if err != nil {
		return nil, err
	}
	files := changeSteps(own)
	if s.pid == "" {
		return withReload(files), nil
	}
	endpoint, err := n.proxyEndpoint(cfg)
	if err != nil {
		return nil, err
	}
	edits, err := n.planOperatorsFiles(ctx, s, endpoint)
	if err != nil {
		return nil, err
	}
	files = withReload(append(files, edits...))
	if "unix://"+s.settings.Endpoint == endpoint && n.examiner(cfg).SeesKubelet(ctx, patience) {
		return files, nil
	}
	goBack := step{undo: func(ctx context.Context) error { // once the files are back
		if now, _ := findKubelet(ctx); now.pid == s.pid {
			return nil
		}
		return n.restartKubelet(ctx, s, cfg, func() error { return nil })
	}}
	restart := step{what: []string{"restart " + s.name() + ", and wait until it lists pods through the proxy"}, do: func(ctx context.Context) error {
		if err := oneshot.Probe(strings.TrimPrefix(endpoint, "unix://")); err != nil {
			return err
		}
		return n.restartKubelet(ctx, s, cfg, func() error {
			if status, _ := doctor.ProxyStatus(ctx, cfg.Listen, patience); time.Since(status.GetKubeletSeenAt().AsTime()) > patience {
				return errors.New("the kubelet lists no pods through the proxy: see journalctl -u " + s.name())
			}
			return nil
		})
	}}
	return slices.Concat([]step{goBack}, files, []step{restart}), nil
}

// planOperatorsFiles edits the running kubelet's own files, if the drop-in cannot do without that.
func (n Node) planOperatorsFiles(ctx context.Context, s kubeletService, endpoint string) ([]step, error) {
	words, err := s.execStart(ctx)
	switch {
	case err != nil || s.rancher != nil:
		return nil, err
	case flagsVariable(words) == "":
		return n.planEdits(s.unit, s.settings, endpoint)
	case kubelet.Flag(s.settings.Args, endpointFlag, "") == "":
		return nil, nil
	}
	// Earlier releases put the flag in one of them, where it may hide the operator's own variable.
	restores, edited, err := n.readBackup()
	if err != nil || len(edited) > 0 {
		return nil, err
	}
	drop, err := n.dropBackup()
	return append(changeSteps(restores), drop...), err
}

// withReload has systemd read its units after the steps, and after they are undone.
func withReload(steps []step) []step {
	if len(steps) == 0 {
		return nil
	}
	return slices.Concat([]step{{undo: reloadUnits}}, steps, []step{{do: reloadUnits}})
}
