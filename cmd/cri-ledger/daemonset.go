package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
)

// doneFile is in the container's own file system, so a new container has none.
const doneFile = "/done"

// daemonSetCommand is the main process of the DaemonSet's pod. Its arguments go to enable.
func daemonSetCommand() *cli.Command {
	return &cli.Command{
		Name: "__daemonset", Hidden: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error {
			// An exit would have the kubelet try again and again, and each try may restart the kubelet.
			if err := setUpHost(c, os.Getenv("MODE"), c.Args().Slice()); err != nil {
				notice(c.App.ErrWriter, "%s; mend that, and delete this pod to try again", err)
			}
			<-c.Done()
			return nil
		},
	}
}

func setUpHost(c *cli.Context, mode string, args []string) error {
	command, known := map[string][]string{
		"":             {"version"},
		config.Observe: append([]string{"enable", "--mode", mode}, args...),
		config.Enforce: append([]string{"enable", "--mode", mode}, args...),
		"off":          {"disable"},
	}[mode]
	if !known {
		return fmt.Errorf("MODE %q is not one of observe, enforce, off", mode)
	}
	host := enable.Host{Stdout: c.App.Writer, Stderr: c.App.ErrWriter}
	// A release that cannot take over must not bar the way out.
	if err := host.Install(c.Context); err != nil && mode != "off" {
		return err
	}
	if err := host.Ledger(c.Context, command...); err != nil {
		return err
	}
	return os.WriteFile(doneFile, nil, 0o600)
}

// readyCommand is that pod's readiness probe.
func readyCommand() *cli.Command {
	return &cli.Command{
		Name: "__ready", Hidden: true,
		Action: func(c *cli.Context) error {
			if _, err := os.Stat(doneFile); err != nil {
				return errors.New("the node is not set up: see this pod's log")
			}
			return enable.Host{Stdout: c.App.Writer, Stderr: c.App.ErrWriter}.Ledger(c.Context, "doctor")
		},
	}
}
