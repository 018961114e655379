package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var format string
	cmd := withSettings(&cobra.Command{
		Use:   "doctor",
		Short: "check this node and say what to do",
		Long: `Checks the proxy, the runtime, the kubelet, cgroups, the pod sources and the
ledger, and exits with 1 on a fault. It changes nothing, and works before the
proxy has ever run. It takes the settings of serve, judges those that the next
start would use, and names each that differs from the running proxy's.`,
		Example: examples("cri-ledger doctor", "cri-ledger doctor -o json", "cri-ledger doctor --runtime-endpoint unix:///run/crio/crio.sock"),
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings := thisNode(nextSettings(cmd)).Examine(cmd.Context())
			if cmd.Context().Err() != nil {
				return errInterrupted
			}
			return report(cmd.OutOrStdout(), format, findings)
		},
	})
	outputFlag(cmd, &format)
	return cmd
}

// nextSettings takes it that the next start has the running proxy's flags and variables.
func nextSettings(cmd *cobra.Command) (config.Config, error) {
	cfg, _ := config.Load(cmd.Flags())
	status, _ := doctor.ProxyStatus(cmd.Context(), cfg.Listen, patience) // the examination reports both failures
	for _, key := range status.GetOverridden() {
		if from, _ := config.Override(cmd.Flags(), key); from == "" {
			_ = cmd.Flags().Set(key, status.GetSettings()[key]) // a later release may have more
		}
	}
	return config.Load(cmd.Flags())
}

// removableCommand is for the packages' preremove script.
func removableCommand() *cobra.Command {
	return &cobra.Command{
		Use: "__removable", Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(cmd.Flags())
			if err != nil {
				notice(cmd.ErrOrStderr(), "%s; going by the other settings", err)
			}
			if why := thisNode(cfg, err).Dependence(cmd.Context()); why != "" {
				return fmt.Errorf("not removed, as the node would lose its runtime: %s. "+
					"Point the kubelet back at the runtime first, with cri-ledger disable", why)
			}
			return cmd.Context().Err() // an interrupted check proves nothing
		},
	}
}

const patience = 5 * time.Second

func thisNode(cfg config.Config, err error) doctor.Node {
	return doctor.Node{Config: cfg, ConfigErr: err, Version: buildVersion(), Root: "/", Patience: patience}
}

func report(w io.Writer, format string, findings []doctor.Finding) error {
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
	var err error
	if isDocument(format) {
		document, _ := json.Marshal(struct { // strings always encode
			Faults   int              `json:"faults"`
			Findings []doctor.Finding `json:"findings"`
		}{faults, findings})
		err = writeJSONAs(w, format, document)
	} else {
		err = new(table).write(w, rows...)
	}
	if err != nil || faults == 0 {
		return err
	}
	return fmt.Errorf("found %s", count(faults, "fault", "faults"))
}
