package enable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// planProxy has the proxy run with cfg, and start at boot. With no kubelet, it leaves the start
// to the first one's call. So a machine image gets no ledger, which would be foreign to each copy.
func (n Node) planProxy(ctx context.Context, proxy unit, cfg config.Config, settings []change, kubeletRuns bool) (steps []step, _ error) {
	start := step{[]string{"start " + proxyUnit}, command("start", proxyUnit), command("stop", socketUnit, proxyUnit)}
	if !proxy.stopped() {
		start = step{what: []string{"reload " + proxyUnit}, do: command("reload-or-restart", proxyUnit)}
		if len(settings) > 0 {
			steps = append(steps, step{undo: start.do}) // once the file is back
		}
	}
	steps = append(steps, changeSteps(settings)...)
	socket, err := showUnit(ctx, socketUnit)
	if err != nil {
		return nil, err
	}
	switch {
	case kubeletRuns && (len(settings) > 0 || proxy.stopped() || n.checkProxy(ctx, cfg) != nil):
		steps = append(steps, start, step{do: func(ctx context.Context) error {
			return n.await(ctx, func() (bool, error) {
				err := n.checkProxy(ctx, cfg)
				return errors.Is(err, errOverridden), err
			})
		}})
	case !proxy.stopped() && len(settings) > 0:
		steps = append(steps, start)
	case socket.stopped() && booted():
		steps = append(steps, step{[]string{"start " + socketUnit}, command("start", socketUnit), command("stop", socketUnit)})
	}
	if !proxy.enabled() {
		steps = append(steps, step{[]string{"have it start at boot"}, command("enable", proxyUnit), command("disable", proxyUnit)})
	}
	return steps, nil
}

// errOverridden is a fault that no wait will cure.
var errOverridden = errors.New("see systemctl cat cri-ledger")

// checkProxy says why the proxy is not yet one to put under a kubelet.
func (n Node) checkProxy(ctx context.Context, cfg config.Config) error {
	status, err := doctor.ProxyStatus(ctx, cfg.Listen, patience)
	if err != nil {
		return fmt.Errorf("the proxy does not answer at %s: %w", cfg.Listen, err)
	}
	if why := cmp.Or(status.GetDegraded(), status.GetRuntimeError(), status.GetLedgerError()); why != "" {
		return errors.New("the proxy is not well: " + why)
	}
	if status.GetVersion() != n.Version {
		return fmt.Errorf("%s runs version %s, and this program is %s", proxyUnit, status.GetVersion(), n.Version)
	}
	return checkSettings(status, cfg)
}

func checkSettings(status *adminpb.StatusResponse, cfg config.Config) error {
	for key, want := range cfg.Settings() {
		// A flag or variable of the unit outranks the file, and is the operator's to choose but for these two.
		switch got, overridden := status.GetSettings()[key], slices.Contains(status.GetOverridden(), key); {
		case got == want || want == "":
		case !overridden:
			return fmt.Errorf("the proxy runs with %s %q, not %q", key, got, want)
		case key == "mode" || key == "runtime-endpoint":
			return fmt.Errorf("the proxy runs with %s %q, not %q: %w", key, got, want, errOverridden)
		}
	}
	return nil
}
