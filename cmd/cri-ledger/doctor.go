package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

func doctorCommand() *cli.Command {
	var format string
	cmd := &cli.Command{
		Name:  "doctor",
		Usage: "check this node and say what to do",
		Description: `Checks the proxy, the runtime, the kubelet, cgroups, the pod sources and the
ledger, and exits with 1 on a fault. It changes nothing, and works before the
proxy has ever run. It takes the settings of serve, judges those that the next
start would use, and names each that differs from the running proxy's.` +
			examples("cri-ledger doctor", "cri-ledger doctor -o json", "cri-ledger doctor --runtime-endpoint unix:///run/crio/crio.sock"),
		Before: noArgs,
	}
	given := settingFlags(cmd)
	outputFlag(cmd, &format)
	cmd.Action = func(c *cli.Context) error {
		if err := given.Check(); err != nil {
			return err
		}
		findings := thisNode(nextSettings(c.Context, given)).Examine(c.Context)
		if c.Err() != nil {
			return errInterrupted
		}
		return report(c.App.Writer, format, findings)
	}
	return cmd
}

// nextSettings takes it that the next start has the running proxy's flags and variables.
func nextSettings(ctx context.Context, given config.Given) (config.Config, error) {
	cfg, _ := config.Load(given)
	status, _ := doctor.ProxyStatus(ctx, cfg.Listen, patience) // the examination reports both failures
	for _, key := range status.GetOverridden() {
		if from, _ := config.Override(given, key); from == "" {
			given[key] = status.GetSettings()[key]
		}
	}
	return config.Load(given)
}

// removableCommand is for the packages' preremove script.
func removableCommand() *cli.Command {
	return &cli.Command{
		Name: "__removable", Hidden: true,
		Action: func(c *cli.Context) error {
			cfg, err := config.Load(nil)
			if err != nil {
				notice(c.App.ErrWriter, "%s; going by the other settings", err)
			}
			if why := thisNode(cfg, err).Dependence(c.Context); why != "" {
				return fmt.Errorf("not removed, as the node would lose its runtime: %s. "+
					"Point the kubelet back at the runtime first, with cri-ledger disable", why)
			}
			return c.Err() // an interrupted check proves nothing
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
