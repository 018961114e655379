package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

func doctorCommand() *cobra.Command {
	return withSettings(&cobra.Command{
		Use:   "doctor",
		Short: "check this node and say what to do",
		Long: `Checks the proxy, the runtime, the kubelet, cgroups, the pod sources and the
ledger, and exits with 1 on a fault. It changes nothing, and works before the
proxy has ever run. It takes the settings of serve; where a running proxy
reports its own, those count.`,
		Example: examples("cri-ledger doctor", "cri-ledger doctor --runtime-endpoint unix:///run/crio/crio.sock"),
		Args:    noArgs,
	}, func(cmd *cobra.Command, cfg config.Config) error {
		findings := thisNode(cfg).Examine(cmd.Context())
		if cmd.Context().Err() != nil {
			return errInterrupted
		}
		return report(cmd.OutOrStdout(), findings)
	})
}

// removableCommand is for the packages' preremove script.
func removableCommand() *cobra.Command {
	return &cobra.Command{
		Use: "__removable", Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(cmd.Flags())
			if err != nil {
				notice(cmd.ErrOrStderr(), "%s; going by the default settings", err)
				cfg = config.Defaults()
			}
			if why := thisNode(cfg).Dependence(cmd.Context()); why != "" {
				return fmt.Errorf("not removed, as the node would lose its runtime: %s. "+
					"Point the kubelet back at the runtime and restart it first: see /usr/share/doc/cri-ledger/install.md", why)
			}
			return cmd.Context().Err() // an interrupted check proves nothing
		},
	}
}

func thisNode(cfg config.Config) doctor.Node {
	return doctor.Node{Config: cfg, Version: buildVersion(), Root: "/", Patience: 5 * time.Second}
}

func report(w io.Writer, findings []doctor.Finding) error {
	var rows [][]string
	faults := 0
	for _, f := range findings {
		rows = append(rows, []string{string(f.Level), f.Topic, f.Fact})
		if f.Advice != "" {
			rows = append(rows, []string{"", "", "-> " + f.Advice})
		}
		if f.Level == doctor.Fault {
			faults++
		}
	}
	if err := new(table).write(w, rows...); err != nil || faults == 0 {
		return err
	}
	return fmt.Errorf("found %s", count(faults, "fault", "faults"))
}
