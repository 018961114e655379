package main

import (
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/doctor"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "check this node and say what to do",
		Description: describe(`Checks the proxy, the runtime, the kubelet, cgroups, the pod sources and the
ledger, and exits with 1 on a fault. It changes nothing, and works before the
proxy has ever run. It takes the settings of serve; where a running proxy
reports its own, those count.`,
			"cri-ledger doctor",
			"cri-ledger doctor --runtime-endpoint unix:///run/crio/crio.sock"),
		Flags:  settingFlags(),
		Before: noOperands,
		Action: func(c *cli.Context) error {
			cfg, err := loadConfig(c)
			if err != nil {
				return err
			}
			findings := thisNode(c, cfg).Examine(c.Context)
			if c.Err() != nil {
				return errInterrupted
			}
			return report(c.App.Writer, findings)
		},
	}
}

// removableCommand is for the packages' preremove script.
func removableCommand() *cli.Command {
	return &cli.Command{
		Name: "__removable", Hidden: true,
		Action: func(c *cli.Context) error {
			cfg, err := loadConfig(c)
			if err != nil {
				notice(c.App.ErrWriter, "%s; going by the default settings", err)
				if cfg, err = config.Defaults(); err != nil {
					return err
				}
			}
			if why := thisNode(c, cfg).Dependence(c.Context); why != "" {
				return fmt.Errorf("not removed, as the node would lose its runtime: %s. "+
					"Point the kubelet back at the runtime and restart it first: see /usr/share/doc/cri-ledger/install.md", why)
			}
			return c.Err() // an interrupted check proves nothing
		},
	}
}

func thisNode(c *cli.Context, cfg config.Config) doctor.Node {
	return doctor.Node{Config: cfg, Version: c.App.Version, Root: "/", Patience: 5 * time.Second}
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
