package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// goals has the values of --for, and tells whether a pod has reached each.
var goals = map[string]func(*adminpb.Pod) bool{
	"reclaimed": (*adminpb.Pod).GetReclaimed,
	"terminal":  (*adminpb.Pod).GetTerminal,
}

func waitCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "wait", ArgsUsage: "POD | --all | --drained",
		Usage: "wait until pods are reclaimed or terminal, or the node is drained",
		Description: `Exits with 0 once the state is reached. At the timeout it lists what is still
held and why, and exits with 124. It waits through a restart of the proxy.
A gone pod in which nothing runs counts as terminal.

--all covers every pod in the ledger that passes the filters.
--drained waits until every pod has stopped and is reclaimed, except DaemonSet
and static pods that are not deleted.

` + cmdline.PodHelp +
			cmdline.Examples("cri-ledger wait batch/backup --for terminal --timeout 10m", "cri-ledger wait --drained --timeout 10m"),
	}
	flags := cmdline.WaitFlags(cmd)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		switch err := flags.Check(c); {
		case err != nil:
			return err
		case *flags.Drained:
			return wait(c.Context, cl, flags, listInterval, undrained(cl))
		case *flags.All:
			return wait(c.Context, cl, flags, listInterval, matching(cl, flags.Filter))
		}
		return wait(c.Context, cl, flags, pollInterval, follow(cl, c.Args().First()))
	})
}

// poll returns the pods that are waited for, as they are now.
type poll func(context.Context) ([]*adminpb.Pod, error)

func wait(ctx context.Context, cl *client, flags *cmdline.Wait, interval time.Duration, poll poll) error {
	deadline := time.Now().Add(flags.Timeout)
	var pending []*adminpb.Pod
	for {
		// The last poll gets a moment, but a proxy that hangs does not stretch the timeout.
		pollCtx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), 2*time.Second))
		pods, err := poll(pollCtx)
		cancel()
		if slices.ContainsFunc(pods, func(p *adminpb.Pod) bool { return p.GetSource() != "" && p.GetReasonCode() == "" }) {
			return errOlder
		}
		if err == nil {
			if pending = slices.DeleteFunc(pods, goals[flags.Goal]); len(pending) == 0 {
				return writePending(cl, flags.Format, nil)
			}
		}
		switch {
		case ctx.Err() != nil:
			return cmdline.ErrInterrupted
		case err != nil && !errors.Is(err, errDown):
			return err
		case !time.Now().Before(deadline):
			if len(pending) > 0 {
				_ = writePending(cl, flags.Format, pending) // the timeout is the error to report
			}
			if err != nil {
				return fmt.Errorf("%w after %s: %w", cmdline.ErrTimeout, flags.Timeout, err)
			}
			cl.noteObserving(ctx)
			return flags.TimedOut(len(pending))
		}
		cl.rideOut(err)
		clock.Sleep(ctx, min(interval, time.Until(deadline)))
	}
}

func writePending(cl *client, format string, pods []*adminpb.Pod) error {
	list := &adminpb.ListPodsResponse{Pods: pods}
	if output.IsDocument(format) {
		return output.WriteDocument(cl.stdout, format, list)
	}
	return output.WritePods(cl.stdout, output.Local(list), true)
}

func matching(cl *client, filter *cmdline.Filter) poll {
	first := true
	return func(ctx context.Context) ([]*adminpb.Pod, error) {
		list, err := cl.ListPods(ctx, &adminpb.ListPodsRequest{WithoutArchive: !first})
		pods := filter.Pods(list)
		if first && err == nil && len(pods) == 0 {
			output.Notice(cl.stderr, "no pod in the ledger matches, so there is nothing to wait for")
		}
		first = first && err != nil
		return pods, err
	}
}

// undrained believes the ledger only while the runtime answers.
func undrained(cl *client) poll {
	return func(ctx context.Context) ([]*adminpb.Pod, error) {
		status, err := cl.Status(ctx, &adminpb.StatusRequest{})
		if err != nil {
			return nil, err
		}
		if why := status.GetRuntimeError(); why != "" {
			return nil, fmt.Errorf("%w for the runtime: %s", errDown, why)
		}
		list, err := cl.ListPods(ctx, &adminpb.ListPodsRequest{WithoutArchive: true})
		return slices.DeleteFunc(list.GetPods(), (*adminpb.Pod).GetDrained), err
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
