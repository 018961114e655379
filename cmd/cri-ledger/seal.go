package main

import (
	"github.com/urfave/cli/v2"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func sealCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "seal", ArgsUsage: "POD",
		Usage: "make a pod terminal, so that nothing of it starts again",
		Description: `The proxy then refuses every new sandbox and container of the pod, whatever its
restart policy. Nothing that runs is stopped. forget undoes a seal.
` + podHelp +
			examples("cri-ledger seal batch/backup"),
		Before: onePod,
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
			return writeLine(cl.stdout, "%s (%s) is already sealed", podName(p), p.GetUid())
		}
		return writeLine(cl.stdout, "sealed %s (%s) as %s", podName(p), p.GetUid(), p.GetPhase())
	})
}
