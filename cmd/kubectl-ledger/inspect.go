package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

func inspectCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "inspect", ArgsUsage: "POD",
		Usage: "show a pod's node, phase, records and history, even after it is deleted",
		Description: podHelp + "\n\n" + output.DetailsLegend +
			cmdline.Examples("kubectl ledger inspect -n batch backup-x7k2p", "kubectl ledger inspect 3f9c02d1 -o json"),
		Before: cmdline.OnePod,
	}
	var format string
	namespaceFlag(cmd)
	cmdline.OutputFlag(cmd, &format)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		reply, err := f.locate(c)
		if err != nil {
			return err
		}
		f.addJobStatus(c.Context, reply.GetPod())
		if output.IsDocument(format) {
			return output.WriteJSONAs(f.stdout, format, output.WithNode(f.nodes[0], reply))
		}
		return output.WriteDetails(f.stdout, f.nodes[0], reply, format == "wide")
	})
}
