package main

import (
	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func inspectCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "inspect", ArgsUsage: "POD",
		Usage: "show a pod's phase, records and history",
		Description: cmdline.PodHelp + `
While the proxy is down, this reads the ledger file and says so.

` + output.DetailsLegend +
			cmdline.Examples("cri-ledger inspect batch/backup", "cri-ledger inspect 3f9c -o json"),
		Before: cmdline.OnePod,
	}
	var format string
	ignoreNotFound := cmdline.BoolFlag(cmd, "ignore-not-found", "succeed if there is no such pod, with an empty document or no table")
	cmdline.OutputFlag(cmd, &format)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := orFile(c.Context, cl, &adminpb.InspectPodRequest{Pod: c.Args().First()}, cl.InspectPod, (*admin.Reader).InspectPod)
		if *ignoreNotFound && status.Code(err) == codes.NotFound {
			reply, err = new(adminpb.InspectPodResponse), nil
		} else if err == nil {
			cl.noteObserving(c.Context)
		}
		switch {
		case err != nil:
			return err
		case output.IsDocument(format):
			return output.WriteDocument(cl.stdout, format, reply)
		case reply.GetPod() == nil:
			return nil
		}
		return output.WriteDetails(cl.stdout, "", reply, format == "wide")
	})
}
