package main

import (
	"context"

	"github.com/spf13/cobra"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget POD",
		Short: "drop a pod's evidence, so that it may run again",
		Long: `This ends the pod's tombstones and refusals, and undoes a seal. Work that has
finished may then run a second time.
` + podHelp,
		Example: examples("cri-ledger forget batch/backup"),
		Args:    onePod,
	}
	force := forceFlag(cmd)
	return withClient(cmd, func(ctx context.Context, cl *client, args []string) error {
		reply, err := cl.ForgetPod(ctx, &adminpb.ForgetPodRequest{Pod: args[0], Force: *force})
		if err != nil {
			return err
		}
		p := reply.GetPod()
		return writeLine(cl.stdout, "forgot %s (%s), which was %s: it may run again", podName(p), p.GetUid(), p.GetPhase())
	})
}

func forceFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("force", "f", false, "act even if a container of the pod runs")
}
