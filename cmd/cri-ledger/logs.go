package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs POD",
		Short: "print what was kept of an ended container's log",
		Long: `With the setting keep-logs, the proxy keeps the end of the log of each
container's last run, for as long as it keeps the pod. This prints it as the
container wrote it, control characters included.
` + podHelp,
		Example: examples("cri-ledger logs batch/backup", "cri-ledger logs batch/backup -c upload"),
		Args:    onePod,
	}
	container := cmd.Flags().StringP("container", "c", "", "the container's `NAME`, if the pod has several")
	return withClient(cmd, func(ctx context.Context, cl *client, args []string) error {
		reply, err := orFile(ctx, cl, &adminpb.GetLogRequest{Pod: args[0], Container: *container}, cl.GetLog, (*admin.Reader).GetLog)
		if err == nil {
			_, err = cl.stdout.Write(reply.GetText())
		}
		return err
	})
}
