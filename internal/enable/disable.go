package enable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// StepsToDisable are for the operator, after an [UnknownSetupError] from Disable.
var StepsToDisable = []string{
	"1. Set the kubelet's container-runtime-endpoint to the runtime's own socket, and restart it.",
	"2. Stop the proxy: systemctl disable --now cri-ledger.socket cri-ledger",
}

// Disable points the kubelet back at its runtime, and then stops the proxy. It needs
// neither to be running, as it is the way out when they are not. warn is called before any change.
func (n Node) Disable(ctx context.Context, cfg config.Config, warn func()) error {
	if err := lock(); err != nil {
		return err
	}
	steps, err := n.planDisable(ctx, cfg)
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		n.Say("already done: the node does not use the proxy")
		return nil
	}
	warn()
	switch _, err := n.take(ctx, steps); {
	case err != nil:
		return fmt.Errorf("%w; mend that, and run cri-ledger disable again", err)
	case n.DryRun:
		n.Say("that was a dry run: nothing was changed")
	default:
		n.Say("done: the node does not use the proxy. Its ledger stays in %s", cfg.StateDir)
	}
	return nil
}

func (n Node) planDisable(ctx context.Context, cfg config.Config) ([]step, error) {
	s, unknown := findKubelet(ctx)
	if unknown != nil && !errors.As(unknown, new(*UnknownSetupError)) {
		return nil, unknown
	}
	edits, err := n.pointBack(ctx, s, cfg)
	if err != nil {
		return nil, err
	}
	examiner := n.examiner(cfg)
	inUse := s.settings != nil && examiner.IsProxy(s.settings.Endpoint) || examiner.SeesKubelet(ctx, patience)
	if unknown != nil && inUse {
		return nil, unknown
	}
	unused := func() error {
		if why := examiner.Dependence(ctx); why != "" {
			return errors.New("the proxy is left running, as " + why)
		}
		return nil
	}
	steps := withReload(changeSteps(edits))
	switch failing := unknown == nil && s.pid == "" && len(edits) > 0; {
	case (inUse || failing) && !s.stopped():
		steps = append(steps, step{what: []string{"restart " + s.name()}, do: func(ctx context.Context) error {
			return n.restartKubelet(ctx, s, cfg, unused)
		}})
	case inUse || len(edits) > 0:
		steps = append(steps, step{do: func(context.Context) error { return unused() }})
	}
	drop, dropErr := n.dropBackup()
	found, foundErr := remove(n.foundFile())
	stop, stopErr := planStop(ctx)
	return slices.Concat(steps, drop, silentSteps(found), stop), errors.Join(dropErr, foundErr, stopErr)
}

func planStop(ctx context.Context) (steps []step, _ error) {
	proxy, proxyErr := showUnit(ctx, proxyUnit)
	socket, socketErr := showUnit(ctx, socketUnit)
	if !proxy.stopped() || !socket.stopped() {
		steps = append(steps, step{what: []string{"stop " + proxyUnit}, do: command("stop", socketUnit, proxyUnit)})
	}
	if proxy.enabled() || socket.enabled() {
		steps = append(steps, step{what: []string{"have it not start at boot"}, do: command("disable", socketUnit, proxyUnit)})
	}
	return steps, errors.Join(proxyErr, socketErr)
}

// pointBack removes the file that enable added, and restores each that is as enable left it. In
// any other that names the proxy, it puts the runtime in its place, and keeps what was edited since.
func (n Node) pointBack(ctx context.Context, s kubeletService, cfg config.Config) ([]change, error) {
	edits, removeErr := remove(s.ownFile(ctx))
	restores, files, backupErr := n.readBackup()
	if err := errors.Join(removeErr, backupErr); err != nil {
		return nil, err
	}
	edits = append(edits, restores...)
	files = slices.Concat(files, s.files(), kubelet.UsualFiles("/"))
	if s.settings != nil && s.settings.EndpointFile != "" {
		files = append(files, s.settings.EndpointFile)
	}
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		planned := slices.ContainsFunc(edits, func(c change) bool { return c.Path == file })
		if planned || file == environmentFile || !n.examiner(cfg).NamesProxy(file) {
			continue
		}
		runtime, err := cfg.FindRuntime(config.UsualSockets)
		if err != nil {
			return nil, err
		}
		more, err := edit(file, func(text string) (string, error) {
			return strings.NewReplacer(cfg.Listen, runtime, n.examiner(cfg).CRIOLink(), runtime).Replace(text), nil
		})
		if edits = append(edits, more...); err != nil {
			return nil, err
		}
	}
	return edits, nil
}
