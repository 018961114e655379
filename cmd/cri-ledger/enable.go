package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
	"github.com/cri-ledger/cri-ledger/internal/output"
	"github.com/cri-ledger/cri-ledger/internal/values"
)

func enableCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "enable",
		Usage: "put the proxy under this node's kubelet",
		Description: `Finds the kubelet's kubeconfig, root, node name and runtime, writes the settings,
starts the proxy and points the kubelet at it. It restarts the kubelet at a moment
when that cuts no start, stop or hook. No container restarts. If a step fails,
everything is put back. If no kubelet runs, the next one starts on the proxy.

The proxy starts in observe mode. Run this again with --mode enforce to change
that, which does not restart the kubelet. Any setting of serve that is given
here is written to the config file.` +
			cmdline.Examples("cri-ledger enable --dry-run", "cri-ledger enable --mode enforce --metrics-address 127.0.0.1:9464"),
		Before: cmdline.NoArgs,
	}
	given, node := settingFlags(cmd), switchFlags(cmd)
	reset := cmdline.BoolFlag(cmd, "reset", "give each setting that is neither given nor found its default; the mode stays")
	cmdline.FindFlag(cmd, "mode").(*cli.GenericFlag).DefaultText = "observe, or the present one"
	cmd.Action = func(c *cli.Context) error {
		if err := given.Check(); err != nil {
			return err
		}
		choices := enable.Choices{Given: givenSettings(c, given), Reset: *reset}
		return withSteps(c.App.Writer, enable.StepsToEnable, node(c, given).Enable(c.Context, choices))
	}
	return cmd
}

// pointCommand runs before each start of the kubelet, which it must not hold up for long.
func pointCommand() *cli.Command {
	cmd := &cli.Command{Name: "__point", Hidden: true}
	given := settingFlags(cmd)
	cmd.Action = func(c *cli.Context) error {
		ctx, cancel := context.WithTimeout(c.Context, 30*time.Second)
		defer cancel()
		n := enable.Node{Say: sayTo(c.App.Writer)}
		n.ConfigFile, _ = config.File(given)
		return n.Point(ctx)
	}
	return cmd
}

// givenSettings returns those of the command line, spelled as in the config file.
func givenSettings(c *cli.Context, given config.Given) map[string]string {
	cfg, _ := config.Load(given) // package enable judges the file
	settings := cfg.Settings()
	maps.DeleteFunc(settings, func(key, _ string) bool { return !c.IsSet(key) })
	return settings
}

// switchFlags gives enable and disable their flags, and returns what makes the node that those describe.
func switchFlags(cmd *cli.Command) func(*cli.Context, config.Given) enable.Node {
	n, dryRun := enable.Node{Version: buildVersion()}, cmdline.BoolFlag(cmd, "dry-run", "show the changes, and make none")
	force := cmdline.BoolFlag(cmd, "force", "restart the kubelet at once, though that may cut a start, a stop or a hook")
	cmdline.ParsedFlag(cmd, &n.Timeout, values.Duration, "timeout", "1m", "give the proxy, and then the kubelet, `DURATION` to come up")
	return func(c *cli.Context, given config.Given) enable.Node {
		// A lost terminal or a closed pipe must not leave the work half done.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		n.DryRun, n.Force, n.Say = *dryRun, *force, sayTo(c.App.Writer)
		file, _ := config.File(given)
		n.ConfigFile, _ = filepath.Abs(file) // fails only with no working directory
		return n
	}
}

func sayTo(w io.Writer) func(string, ...any) {
	return func(format string, args ...any) { _ = output.WriteLine(w, format, args...) }
}

// withSteps prints what to do by hand, if err is because the set-up is not known.
func withSteps(w io.Writer, steps []string, err error) error {
	if errors.As(err, new(*enable.UnknownSetupError)) {
		for _, line := range append([]string{"On this node, take these steps by hand:"}, steps...) {
			_ = output.WriteLine(w, "%s", line)
		}
	}
	return err
}
