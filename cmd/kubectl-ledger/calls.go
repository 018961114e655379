package main

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func callsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:        "calls",
		Usage:       "list the CRI calls in flight, and the latest slow or failed ones",
		Description: output.CallsLegend + cmdline.Examples("kubectl ledger calls --since 10m", "kubectl ledger calls --node worker-7 -o json"),
		Before:      cmdline.NoArgs,
	}
	var format string
	cmdline.FilterFlags(cmd)
	cmdline.OutputFlag(cmd, &format)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		answers, err := askForList[adminpb.ListCallsResponse](c, f)
		if err != nil {
			return err
		}
		if !output.IsDocument(format) {
			return cmp.Or(output.WriteCalls(f.stdout, answers), output.WriteLine(f.stdout, ""), f.writeCoverage(), f.gaps())
		}
		inFlight, recent := output.ListOf("calls", answers, (*adminpb.ListCallsResponse).GetCalls), output.ListOf("recent", answers, (*adminpb.ListCallsResponse).GetRecent)
		return cmp.Or(f.writeDocument(format, nil, inFlight, recent), f.gaps())
	})
}
