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

func (n Node) planDisable(ctx context.Context, cfg config.Config) (steps []step, _ error) {
	kubeletNow, kubeletErr := showUnit(ctx, kubeletUnit)
	proxy, proxyErr := showUnit(ctx, proxyUnit)
	socket, socketErr := showUnit(ctx, socketUnit)
	backup, backupErr := n.readBackup()
	if err := errors.Join(kubeletErr, proxyErr, socketErr, backupErr); err != nil {
		return nil, err
	}
	files, k := slices.Concat(kubeletNow.files(), kubelet.UsualFiles("/")), kubelet.FindSettings("/")
	if k != nil && k.EndpointFile != "" {
		files = append(files, k.EndpointFile)
	}
	edits, err := n.pointBack(cfg, files, backup)
	if err != nil {
		return nil, err
	}
	for _, c := range edits {
		steps = append(steps, changeStep(c))
	}
	depends := func() error {
		if why := n.examiner(cfg).Dependence(ctx); why != "" {
			return errors.New("the proxy is left running, as " + why)
		}
		return nil
	}
	switch needed := len(edits) > 0 || depends() != nil; {
	case needed && (!kubeletNow.loaded() || k != nil && k.PID != kubeletNow.get("MainPID")):
		return nil, &UnknownSetupError{Why: "the kubelet is not the main process of " + kubeletUnit}
	case needed && !kubeletNow.stopped():
		steps = append(steps, step{what: []string{"restart " + kubeletUnit}, do: func(ctx context.Context) error { return n.restartKubelet(ctx, depends) }})
	case needed:
		steps = append(steps, step{do: func(ctx context.Context) error {
			_, err := systemctl(ctx, "daemon-reload")
			return errors.Join(err, depends())
		}})
	}
	if backup != nil {
		steps = append(steps, step{do: func(context.Context) error { return change{Path: n.backupFile()}.apply() }})
	}
	if proxy.loaded() && (!proxy.stopped() || !socket.stopped() || proxy.get("UnitFileState") == "enabled") {
		stop := command("disable", "--now", socketUnit, proxyUnit)
		steps = append(steps, step{what: []string{"stop " + proxyUnit + ", and have it not start at boot"}, do: stop})
	}
	return steps, nil
}

// pointBack restores each file that is as enable left it. In any other that names the
// proxy, it puts the runtime in its place, and keeps what was edited since.
func (n Node) pointBack(cfg config.Config, files []string, backup []change) (edits []change, _ error) {
	restored := map[string]bool{}
	for _, c := range backup {
		if now, err := read(c.Path); err == nil && now != nil && *now == textOf(c.After) {
			edits, restored[c.Path] = append(edits, c.reversed()), true
		}
		files = append(files, c.Path)
	}
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		if restored[file] || !n.examiner(cfg).NamesProxy(file) {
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
