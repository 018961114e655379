package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func incidentsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "incidents",
		Usage: "list the second runs and wrong results that were prevented, or happened",
		Description: output.IncidentsLegend +
			cmdline.Examples("cri-ledger incidents --since 12h", "cri-ledger incidents --owner Job/backup -o json"),
		Before: cmdline.NoArgs,
	}
	var format string
	filter := cmdline.FilterFlags(cmd)
	cmdline.OutputFlag(cmd, &format)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		request := &adminpb.ListIncidentsRequest{Since: filter.Since, Namespace: filter.Namespace, Owner: c.String("owner")}
		reply, err := orFile(c.Context, cl, request, cl.ListIncidents, (*admin.Reader).ListIncidents)
		switch {
		case err != nil:
			return err
		case output.IsDocument(format):
			return output.WriteDocument(cl.stdout, format, reply)
		}
		return output.WriteIncidents(cl.stdout, output.Local(reply))
	})
}
