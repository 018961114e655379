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
		request := &adminpb.GetLogRequest{Pod: args[0], Container: *container}
		reply, err := cl.GetLog(ctx, request)
		if err = cl.orFile(err, func(file *admin.Reader) (err error) {
			reply, err = file.GetLog(ctx, request)
			return err
		}); err == nil {
			_, err = cl.stdout.Write(reply.GetText())
		}
		return err
	})
}
