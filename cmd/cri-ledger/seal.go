package main

import (
	"context"

	"github.com/spf13/cobra"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func sealCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "seal POD",
		Short: "make a pod terminal, so that nothing of it starts again",
		Long: `The proxy then refuses every new sandbox and container of the pod, whatever its
restart policy. Nothing that runs is stopped. forget undoes a seal.
` + podHelp,
		Example: examples("cri-ledger seal batch/backup"),
		Args:    onePod,
	}
	force := forceFlag(cmd)
	return withClient(cmd, func(ctx context.Context, cl *client, args []string) error {
		reply, err := cl.SealPod(ctx, &adminpb.SealPodRequest{Pod: args[0], Force: *force})
		if err != nil {
			return err
		}
		cl.noteObserving(ctx)
		p := reply.GetPod()
		if reply.GetAlreadySealed() {
			return writeLine(cl.stdout, "%s (%s) is already sealed", podName(p), p.GetUid())
		}
		return writeLine(cl.stdout, "sealed %s (%s) as %s", podName(p), p.GetUid(), p.GetPhase())
	})
}
