package main

import (
	"errors"
	"io"
	"maps"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
)

func enableCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "enable",
		Usage: "put the proxy under this node's kubelet",
		Description: `Finds the running kubelet's kubeconfig, root, node name and runtime, writes the
settings, starts the proxy, points the kubelet at it and restarts the kubelet.
No container restarts. If a step fails, everything is put back.

The proxy starts in observe mode. Run this again with --mode enforce to change
that, which does not restart the kubelet. Any setting of serve that is given
here is written to the config file.` +
			examples("cri-ledger enable --dry-run", "cri-ledger enable --mode enforce --metrics-address 127.0.0.1:9464"),
		Before: noArgs,
	}
	given, node := settingFlags(cmd), switchFlags(cmd)
	findFlag(cmd, "mode").(*cli.GenericFlag).DefaultText = "observe, or the present one"
	cmd.Action = func(c *cli.Context) error {
		if err := given.Check(); err != nil {
			return err
		}
		cfg, _ := config.Load(given) // Enable judges the file
		settings := cfg.Settings()
		maps.DeleteFunc(settings, func(key, _ string) bool { return !c.IsSet(key) })
		return withSteps(c.App.Writer, enable.StepsToEnable, node(c, given).Enable(c.Context, settings))
	}
	return cmd
}

// switchFlags gives enable and disable their flags, and returns what makes the node that those describe.
func switchFlags(cmd *cli.Command) func(*cli.Context, config.Given) enable.Node {
	n, dryRun := enable.Node{Version: buildVersion()}, boolFlag(cmd, "dry-run", "show the changes, and make none")
	parsedFlag(cmd, &n.Timeout, config.Duration, "timeout", "1m", "give the proxy, and then the kubelet, `DURATION` to come up")
	return func(c *cli.Context, given config.Given) enable.Node {
		// A lost terminal or a closed pipe must not leave the work half done.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		n.DryRun, n.Say = *dryRun, func(format string, args ...any) { _ = writeLine(c.App.Writer, format, args...) }
		n.ConfigFile, _ = config.File(given)
		return n
	}
}

// withSteps prints what to do by hand, if err is because the set-up is not known.
func withSteps(w io.Writer, steps []string, err error) error {
	if errors.As(err, new(*enable.UnknownSetupError)) {
		for _, line := range append([]string{"On this node, take these steps by hand:"}, steps...) {
			_ = writeLine(w, "%s", line)
		}
	}
	return err
}
