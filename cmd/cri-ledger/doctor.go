package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
	"github.com/cri-ledger/cri-ledger/internal/output"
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
			cmdline.Examples("cri-ledger doctor", "cri-ledger doctor -o json", "cri-ledger doctor --runtime-endpoint unix:///run/crio/crio.sock"),
		Before: cmdline.NoArgs,
	}
	given := settingFlags(cmd)
	cmdline.OutputFlag(cmd, &format)
	cmd.Action = func(c *cli.Context) error {
		if err := given.Check(); err != nil {
			return err
		}
		findings := thisNode(nextSettings(c.Context, given)).Examine(c.Context)
		if c.Err() != nil {
			return cmdline.ErrInterrupted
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
				output.Notice(c.App.ErrWriter, "%s; going by the other settings", err)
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
	var diagnosis output.Diagnosis
	for _, f := range findings {
		diagnosis.Findings = append(diagnosis.Findings, output.Finding{Level: strings.ToLower(string(f.Level)), Topic: f.Topic, Fact: f.Fact, Advice: f.Advice})
		if f.Level == doctor.Fault {
			diagnosis.Faults++
		}
	}
	if output.IsDocument(format) {
		return cmp.Or(output.WriteDocument(w, format, diagnosis), diagnosis.Err())
	}
	return cmp.Or(output.WriteFindings(w, output.Local(diagnosis)), diagnosis.Err())
}
