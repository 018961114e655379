package main

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func callsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "calls",
		Usage: "list the calls in flight, and the latest slow or failed ones",
		Description: output.CallsLegend +
			cmdline.Examples("cri-ledger calls", "cri-ledger calls -o json"),
		Before: cmdline.NoArgs,
	}
	var format string
	filter := cmdline.FilterFlags(cmd)
	cmdline.OutputFlag(cmd, &format)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := listCalls(c.Context, cl, filter)
		switch {
		case err != nil:
			return err
		case output.IsDocument(format):
			return output.WriteDocument(cl.stdout, format, reply)
		}
		return output.WriteCalls(cl.stdout, output.Local(reply))
	})
}

// listCalls returns those that pass the filter. One in flight passes any --since.
func listCalls(ctx context.Context, cl *client, filter *cmdline.Filter) (*adminpb.ListCallsResponse, error) {
	reply, err := cl.ListCalls(ctx, &adminpb.ListCallsRequest{})
	if err != nil {
		return nil, err
	}
	other := func(c *adminpb.Call) bool {
		return filter.Namespace != "" && c.GetNamespace() != filter.Namespace || !filter.Owner.Matches(c.GetOwner())
	}
	reply.Calls = slices.DeleteFunc(reply.GetCalls(), other)
	reply.Recent = slices.DeleteFunc(reply.GetRecent(), func(c *adminpb.Call) bool {
		return other(c) || filter.Since != nil && c.GetStartedAt().AsTime().Add(c.GetDuration().AsDuration()).Before(filter.Since.AsTime())
	})
	return reply, nil
}
