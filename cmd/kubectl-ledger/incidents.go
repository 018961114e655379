package main

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func incidentsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "incidents",
		Usage: "list the second runs and wrong results that were prevented, or happened",
		Description: output.IncidentsLegend +
			cmdline.Examples("kubectl ledger incidents --since 12h", "kubectl ledger incidents -n batch --owner Job/backup -o json"),
		Before: cmdline.NoArgs,
	}
	var format string
	cmdline.FilterFlags(cmd)
	cmdline.OutputFlag(cmd, &format)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		answers, err := askForList[adminpb.ListIncidentsResponse](c, f)
		if err != nil {
			return err
		}
		if !output.IsDocument(format) {
			return cmp.Or(output.WriteIncidents(f.stdout, answers), output.WriteLine(f.stdout, ""), f.writeCoverage(), f.gaps())
		}
		harmless := 0
		for _, reply := range answers {
			harmless += int(reply.GetHarmlessPrunes())
		}
		incidents := output.ListOf("incidents", answers, (*adminpb.ListIncidentsResponse).GetIncidents)
		return cmp.Or(f.writeDocument(format, map[string]any{"harmlessPrunes": harmless}, incidents), f.gaps())
	})
}
