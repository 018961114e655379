package main

import (
	"github.com/urfave/cli/v2"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func forgetCommand() *cli.Command {
	return &cli.Command{
		Name:      "forget",
		Usage:     "drop a pod's evidence, so that it may run again",
		ArgsUsage: "POD",
		Description: describe(`This ends the pod's tombstones and refusals, and undoes a seal. Work that has
finished may then run a second time.
`+podHelp,
			"cri-ledger forget batch/backup"),
		Flags:  clientFlags(forceFlag()),
		Action: withClient(forget),
	}
}

func forceFlag() cli.Flag {
	return &cli.BoolFlag{Name: "force", Aliases: []string{"f"}, Usage: "act even if a container of the pod runs", DisableDefaultText: true}
}

func forget(c *cli.Context, cl *client) error {
	pod, err := podOperand(c)
	if err != nil {
		return err
	}
	reply, err := cl.ForgetPod(c.Context, &adminpb.ForgetPodRequest{Pod: pod, Force: c.Bool("force")})
	if err != nil {
		return err
	}
	p := reply.GetPod()
	return writeLine(c.App.Writer, "forgot %s (%s), which was %s: it may run again", podName(p), p.GetUid(), p.GetPhase())
}
