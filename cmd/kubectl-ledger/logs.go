package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
)

func logsCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "logs", ArgsUsage: "POD",
		Usage: "print what was kept of an ended container's log",
		Description: "This takes the setting keep-logs. Control characters are printed as they are.\n" + podHelp +
			cmdline.Examples("kubectl ledger logs -n batch backup-x7k2p", "kubectl ledger logs batch/backup-x7k2p -c upload"),
		Before: cmdline.OnePod,
		Flags:  []cli.Flag{&cli.StringFlag{Name: "container", Aliases: []string{"c"}, Usage: "the container's `NAME`, if the pod has several"}},
	}
	namespaceFlag(cmd)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		reply, err := f.locate(c)
		if err != nil {
			return err
		}
		a := f.askOne(c.Context, f.nodes[0], query{args: []string{"logs", "--container=" + c.String("container"), "--", reply.GetPod().GetUid()}})
		if a.err != nil {
			return fmt.Errorf("on %s: %w", a.node, a.err)
		}
		_, err = f.stdout.Write(a.stdout)
		return err
	})
}
