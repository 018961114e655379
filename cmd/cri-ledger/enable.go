package main

import (
	"errors"
	"io"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
)

func enableCommand() *cobra.Command {
	cmd := withSettings(&cobra.Command{
		Use:   "enable",
		Short: "put the proxy under this node's kubelet",
		Long: `Finds the running kubelet's kubeconfig, root, node name and runtime, writes the
settings, starts the proxy, points the kubelet at it and restarts the kubelet.
No container restarts. If a step fails, everything is put back.

The proxy starts in observe mode. Run this again with --mode enforce to change
that, which does not restart the kubelet. Any setting of serve that is given
here is written to the config file.`,
		Example: examples("cri-ledger enable --dry-run", "cri-ledger enable --mode enforce --metrics-address 127.0.0.1:9464"),
		Args:    noArgs,
	})
	cmd.Flag("mode").DefValue = "observe, or the present one"
	node := switchFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, _ := config.Load(cmd.Flags()) // Enable judges the file, and the flags have been judged
		given := map[string]string{}
		for key, value := range cfg.Settings() {
			if cmd.Flags().Changed(key) {
				given[key] = value
			}
		}
		return withSteps(cmd.OutOrStdout(), node().Enable(cmd.Context(), given))
	}
	return cmd
}

// switchFlags gives enable and disable their flags, and returns what makes the node that those describe.
func switchFlags(cmd *cobra.Command) func() enable.Node {
	n := enable.Node{Version: buildVersion(), Say: func(format string, args ...any) { _ = writeLine(cmd.OutOrStdout(), format, args...) }}
	cmd.Flags().BoolVar(&n.DryRun, "dry-run", false, "show the changes, and make none")
	config.Var(cmd.Flags(), &n.Timeout, config.Duration, "timeout", "1m", "give the proxy, and then the kubelet, `DURATION` to come up")
	return func() enable.Node {
		// A lost terminal or a closed pipe must not leave the work half done.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		n.ConfigFile, _ = config.File(cmd.Flags())
		return n
	}
}

// withSteps prints what to do by hand, if err is because the set-up is not known.
func withSteps(w io.Writer, err error) error {
	if unknown, ok := errors.AsType[*enable.UnknownSetupError](err); ok {
		for _, line := range append([]string{"On this node, take these steps by hand:"}, unknown.Steps...) {
			_ = writeLine(w, "%s", line)
		}
	}
	return err
}
