package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func sealCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "seal", ArgsUsage: "POD",
		Usage: "make a pod terminal, so that nothing of it starts again",
		Description: `The proxy then refuses every new sandbox and container of the pod, whatever its
restart policy. Nothing that runs is stopped. forget undoes a seal.
` + cmdline.PodHelp +
			cmdline.Examples("cri-ledger seal batch/backup"),
		Before: cmdline.OnePod,
	}
	force := forceFlag(cmd)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := cl.SealPod(c.Context, &adminpb.SealPodRequest{Pod: c.Args().First(), Force: *force})
		if err != nil {
			return err
		}
		cl.noteObserving(c.Context)
		p := reply.GetPod()
		if reply.GetAlreadySealed() {
			return output.WriteLine(cl.stdout, "%s (%s) is already sealed", output.PodName(p), p.GetUid())
		}
		return output.WriteLine(cl.stdout, "sealed %s (%s) as %s", output.PodName(p), p.GetUid(), p.GetPhase())
	})
}
