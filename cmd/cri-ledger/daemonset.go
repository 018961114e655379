package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

const (
	// prefixVariable says where the node has the program. Only the DaemonSet's pod has it.
	prefixVariable = "CRI_LEDGER_NODE_PREFIX"
	// doneFile is in the container's own file system, so a new container has none.
	doneFile  = "/done"
	tokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"
)

func podHost(stdout, stderr io.Writer) enable.Host {
	return enable.Host{Prefix: cmp.Or(os.Getenv(prefixVariable), enable.ImagePrefix), Stdout: stdout, Stderr: stderr}
}

// execOnNode hands a command that is given in the DaemonSet's pod to the node's own program. Elsewhere it does nothing.
func execOnNode(args []string) {
	if os.Getenv(prefixVariable) == "" || len(args) > 0 && strings.HasPrefix(args[0], "__") {
		return
	}
	output.Notice(os.Stderr, "%s", podHost(nil, nil).Exec(append([]string{"cri-ledger"}, args...)...))
	os.Exit(1)
}

// daemonSetCommand is the main process of the DaemonSet's pod. Its arguments go to enable.
func daemonSetCommand() *cli.Command {
	return &cli.Command{
		Name: "__daemonset", Hidden: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error {
			// An exit would have the kubelet try again and again, and each try may restart the kubelet.
			if err := setUpHost(c, os.Getenv("MODE"), c.Args().Slice()); err != nil {
				output.Notice(c.App.ErrWriter, "%s; mend that, and delete this pod to try again", err)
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
	if os.Getenv("FORCE") == "true" && mode != "" {
		command = append(command, "--force")
	}
	host := podHost(c.App.Writer, c.App.ErrWriter)
	// A release that cannot take over must not bar the way out.
	if err := host.Install(c.Context); err != nil && mode != "off" {
		return err
	} else if err != nil {
		output.Notice(c.App.ErrWriter, "%s", err)
	}
	if err := host.Run(c.Context, append([]string{"cri-ledger"}, command...)...); err != nil {
		return err
	}
	if key := os.Getenv("STARTUP_TAINT"); key != "" {
		for err := removeTaint(c.Context, host, key); err != nil; err = removeTaint(c.Context, host, key) {
			output.Notice(c.App.ErrWriter, "the node keeps the taint %s for now: %s", key, err)
			if !clock.Sleep(c.Context, 5*time.Second) {
				return nil
			}
		}
	}
	return os.WriteFile(doneFile, nil, 0o600)
}

// removeTaint lets work onto a node in which doctor finds no fault.
func removeTaint(ctx context.Context, host enable.Host, key string) error {
	if err := host.Run(ctx, "cri-ledger", "doctor"); err != nil {
		return err
	}
	token, err := os.Open(tokenFile)
	if err != nil {
		return err
	}
	defer token.Close()
	host.Stdin = token
	return host.Run(ctx, "cri-ledger", "__untaint", key)
}

// untaintCommand runs on the node, and reads the pod's token from its input.
func untaintCommand() *cli.Command {
	return &cli.Command{
		Name: "__untaint", ArgsUsage: "KEY", Hidden: true,
		Action: func(c *cli.Context) error {
			token, readErr := io.ReadAll(c.App.Reader)
			cfg, loadErr := config.Load(nil)
			if err := errors.Join(readErr, loadErr); err != nil {
				return err
			}
			return enable.RemoveTaint(c.Context, cfg, c.Args().First(), string(token))
		},
	}
}

// readyCommand is that pod's readiness probe.
func readyCommand() *cli.Command {
	return &cli.Command{
		Name: "__ready", Hidden: true,
		Action: func(*cli.Context) error {
			if _, err := os.Stat(doneFile); err != nil {
				return errors.New("the node is not set up: see this pod's log")
			}
			return podHost(nil, nil).Exec("cri-ledger", "doctor")
		},
	}
}
