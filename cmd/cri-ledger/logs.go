package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func logsCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "logs", ArgsUsage: "POD",
		Usage: "print what was kept of an ended container's log",
		Description: `With the setting keep-logs, the proxy keeps the end of the log of each
container's last run, for as long as it keeps the pod. This prints it as the
container wrote it, control characters included.
` + cmdline.PodHelp +
			cmdline.Examples("cri-ledger logs batch/backup", "cri-ledger logs batch/backup -c upload"),
		Before: cmdline.OnePod,
	}
	cmd.Flags = []cli.Flag{&cli.StringFlag{Name: "container", Aliases: []string{"c"}, Usage: "the container's `NAME`, if the pod has several"}}
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := orFile(c.Context, cl, &adminpb.GetLogRequest{Pod: c.Args().First(), Container: c.String("container")}, cl.GetLog, (*admin.Reader).GetLog)
		if err == nil {
			_, err = cl.stdout.Write(reply.GetText())
		}
		return err
	})
}
