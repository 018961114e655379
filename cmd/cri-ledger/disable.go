package main

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/enable"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func disableCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "disable",
		Usage: "point the kubelet back at its runtime, and stop the proxy",
		Description: `First names the finished pods that lose their protection. Then restores the
kubelet's files as enable found them, restarts the kubelet at a moment when that
cuts no start, stop or hook, and stops the proxy. A file that was edited since
keeps those edits. No container restarts.
It works while the proxy or the kubelet is down.` +
			cmdline.Examples("cri-ledger disable --dry-run", "cri-ledger disable"),
		Before: cmdline.NoArgs,
	}
	node := switchFlags(cmd)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		cfg, _ := config.Load(cl.given) // the client has said what is wrong with it
		cfg.Listen = cl.Socket
		err := node(c, cl.given).Disable(c.Context, cfg, func() { warnOfUnprotected(c.Context, cl) })
		return withSteps(cl.stdout, enable.StepsToDisable, err)
	})
}

func warnOfUnprotected(ctx context.Context, cl *client) {
	list, err := orFile(ctx, cl, &adminpb.ListPodsRequest{}, cl.ListPods, (*admin.Reader).ListPods)
	if err != nil {
		output.Notice(cl.stderr, "cannot tell which pods lose their protection: %s", err)
		return
	}
	var rows [][]string
	// The kubelet never runs a pod again that is deleted, or that the API server has as terminal.
	for _, p := range slices.DeleteFunc(list.GetPods(), func(p *adminpb.Pod) bool { return p.GetGone() || p.GetSource() == "api-server" }) {
		switch {
		case p.GetTombstones() > 0:
			rows = append(rows, []string{output.PodName(p), p.GetPhase(), "may run again at once: the runtime has lost its records"})
		case p.ExitCode != nil:
			rows = append(rows, []string{output.PodName(p), p.GetPhase(), "may run again if the runtime loses its records"})
		}
	}
	if len(rows) == 0 {
		_ = output.WriteLine(cl.stdout, "no finished pod loses its protection")
		return
	}
	_ = output.WriteLine(cl.stdout, "these pods have finished work, and lose their protection:")
	_ = (&output.Table{Indent: "  "}).Write(cl.stdout, rows...)
}
