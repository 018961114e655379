package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// goals has the values of --for, and tells whether a pod has reached each.
var goals = map[string]func(*adminpb.Pod) bool{
	"reclaimed": (*adminpb.Pod).GetReclaimed,
	"terminal": func(p *adminpb.Pod) bool {
		return p.GetPhase() == "Succeeded" || p.GetPhase() == "Failed" || p.GetGone() && !p.GetActive()
	},
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait POD | --all",
		Short: "wait until pods are reclaimed or terminal",
		Long: `Exits with 0 once the state is reached. At the timeout it lists what is still
held and why, and exits with 124. It waits through a restart of the proxy.
A gone pod in which nothing runs counts as terminal.

--all covers every pod in the ledger that passes the filters. That includes
DaemonSet and static pods, which a drain leaves running, so after a drain add
--inactive to leave out the pods that are still active.

` + podHelp,
		Example: examples("cri-ledger wait batch/backup --for terminal --timeout 10m", "cri-ledger wait --all --inactive"),
	}
	var goal string
	var timeout time.Duration
	choiceFlag(cmd, &goal, "for", "wait for `STATE`", "reclaimed", "terminal")
	config.Var(cmd.Flags(), &timeout, config.Duration, "timeout", "2m", "give up after `DURATION`; 0 checks once")
	all, filter := cmd.Flags().Bool("all", false, "wait for every pod that passes the filters"), filterFlags(cmd)

	return withClient(cmd, func(ctx context.Context, cl *client, args []string) error {
		if *all == (len(args) > 0) {
			return errors.New("wait takes either one POD or --all")
		}
		if *all {
			return wait(ctx, cl, goal, timeout, listInterval, func(ctx context.Context) ([]*adminpb.Pod, error) {
				list, err := cl.ListPods(ctx, &adminpb.ListPodsRequest{})
				return filter.apply(list), err
			})
		}
		for _, name := range []string{"namespace", "name", "inactive"} {
			if cmd.Flags().Changed(name) {
				return fmt.Errorf("--%s needs --all; one pod may be named as NAMESPACE/NAME", name)
			}
		}
		if err := onePod(cmd, args); err != nil {
			return err
		}
		return wait(ctx, cl, goal, timeout, pollInterval, follow(cl, args[0]))
	})
}

// poll returns the pods that are waited for, as they are now.
type poll func(context.Context) ([]*adminpb.Pod, error)

func wait(ctx context.Context, cl *client, goal string, timeout, interval time.Duration, poll poll) error {
	deadline := time.Now().Add(timeout)
	var pending []*adminpb.Pod
	for {
		// The last poll gets a moment, but a proxy that hangs does not stretch the timeout.
		pollCtx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), 2*time.Second))
		pods, err := poll(pollCtx)
		cancel()
		if err == nil {
			if pending = slices.DeleteFunc(pods, goals[goal]); len(pending) == 0 {
				return nil
			}
		}
		switch {
		case ctx.Err() != nil:
			return errInterrupted
		case err != nil && !errors.Is(err, errDown):
			return err
		case !time.Now().Before(deadline):
			if err == nil {
				cl.noteObserving(ctx)
				err = fmt.Errorf("%s not %s", count(len(pending), "pod is", "pods are"), goal)
			}
			if len(pending) > 0 {
				_ = (&podPrinter{w: cl.stdout, format: "wide"}).print(pending) // the timeout is the error to report
			}
			return fmt.Errorf("%w after %s: %w", errTimeout, timeout, err)
		}
		cl.rideOut(err)
		sleep(ctx, min(interval, time.Until(deadline)))
	}
}

// follow resolves pod once and then keeps to its UID, as the name may pass to another pod.
func follow(cl *client, pod string) poll {
	resolved := false
	return func(ctx context.Context) ([]*adminpb.Pod, error) {
		reply, err := cl.InspectPod(ctx, &adminpb.InspectPodRequest{Pod: pod})
		code := status.Code(err)
		// A record expires only after its pod is reclaimed. Its UID may then be a prefix of others.
		if resolved && (code == codes.NotFound || code == codes.InvalidArgument || err == nil && reply.GetPod().GetUid() != pod) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		pod, resolved = reply.GetPod().GetUid(), true
		return []*adminpb.Pod{reply.GetPod()}, nil
	}
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
