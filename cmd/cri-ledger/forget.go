package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func forgetCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "forget", ArgsUsage: "POD",
		Usage: "drop a pod's evidence, so that it may run again",
		Description: `This ends the pod's tombstones and refusals, and undoes a seal. Work that has
finished may then run a second time.
` + cmdline.PodHelp +
			cmdline.Examples("cri-ledger forget batch/backup"),
		Before: cmdline.OnePod,
	}
	force := forceFlag(cmd)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := cl.ForgetPod(c.Context, &adminpb.ForgetPodRequest{Pod: c.Args().First(), Force: *force})
		if err != nil {
			return err
		}
		p := reply.GetPod()
		return output.WriteLine(cl.stdout, "forgot %s (%s), which was %s: it may run again", output.PodName(p), p.GetUid(), p.GetPhase())
	})
}

func forceFlag(cmd *cli.Command) *bool {
	return cmdline.BoolFlag(cmd, "force,f", "act even if a container of the pod runs")
}
