package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
)

// doneFile is in the container's own file system, so a new container has none.
const doneFile = "/done"

// daemonSetCommand is the main process of the DaemonSet's pod. Its arguments go to enable.
func daemonSetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "__daemonset", Hidden: true, DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			// An exit would have the kubelet try again and again, and each try may restart the kubelet.
			if err := setUpHost(cmd, os.Getenv("MODE"), args); err != nil {
				notice(cmd.ErrOrStderr(), "%s; mend that, and delete this pod to try again", err)
			}
			<-cmd.Context().Done()
			return nil
		},
	}
}

func setUpHost(cmd *cobra.Command, mode string, args []string) error {
	command, known := map[string][]string{
		"":             {"version"},
		config.Observe: append([]string{"enable", "--mode", mode}, args...),
		config.Enforce: append([]string{"enable", "--mode", mode}, args...),
		"off":          {"disable"},
	}[mode]
	if !known {
		return fmt.Errorf("MODE %q is not one of observe, enforce, off", mode)
	}
	host := enable.Host{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
	// A release that cannot take over must not bar the way out.
	if err := host.Install(cmd.Context()); err != nil && mode != "off" {
		return err
	}
	if err := host.Ledger(cmd.Context(), command...); err != nil {
		return err
	}
	return os.WriteFile(doneFile, nil, 0o600)
}

// readyCommand is that pod's readiness probe.
func readyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "__ready", Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := os.Stat(doneFile); err != nil {
				return errors.New("the node is not set up: see this pod's log")
			}
			return enable.Host{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}.Ledger(cmd.Context(), "doctor")
		},
	}
}
