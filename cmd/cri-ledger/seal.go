package main

import (
	"github.com/urfave/cli/v2"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func sealCommand() *cli.Command {
	return &cli.Command{
		Name:      "seal",
		Usage:     "make a pod terminal, so that nothing of it starts again",
		ArgsUsage: "POD",
		Description: describe(`The proxy then refuses every new sandbox and container of the pod, whatever its
restart policy. Nothing that runs is stopped. forget undoes a seal.
`+podHelp,
			"cri-ledger seal batch/backup"),
		Flags:  clientFlags(forceFlag()),
		Action: withClient(seal),
	}
}

func seal(c *cli.Context, cl *client) error {
	pod, err := podOperand(c)
	if err != nil {
		return err
	}
	reply, err := cl.SealPod(c.Context, &adminpb.SealPodRequest{Pod: pod, Force: c.Bool("force")})
	if err != nil {
		return err
	}
	noteObserving(c, cl)
	p := reply.GetPod()
	if reply.GetAlreadySealed() {
		return writeLine(c.App.Writer, "%s (%s) is already sealed", podName(p), p.GetUid())
	}
	return writeLine(c.App.Writer, "sealed %s (%s) as %s", podName(p), p.GetUid(), p.GetPhase())
}
