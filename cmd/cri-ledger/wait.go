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
	"github.com/cri-ledger/cri-ledger/internal/config"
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

` + podHelp +
			examples("cri-ledger wait batch/backup --for terminal --timeout 10m", "cri-ledger wait --drained --timeout 10m"),
	}
	var goal string
	var timeout time.Duration
	choiceFlag(cmd, &goal, "for", "wait for `STATE`")
	parsedFlag(cmd, &timeout, config.Duration, "timeout", "2m", "give up after `DURATION`; 0 checks once")
	all, filter := boolFlag(cmd, "all", "wait for every pod that passes the filters"), filterFlags(cmd)
	drained := boolFlag(cmd, "drained", "wait until only DaemonSet and static pods are left")

	return withClient(cmd, func(c *cli.Context, cl *client) error {
		if *drained {
			if c.Args().Present() || slices.ContainsFunc([]string{"all", "for", "namespace", "name", "inactive"}, c.IsSet) {
				return errors.New("--drained is about the whole node, and takes no POD, --all, --for or filter")
			}
			return wait(c.Context, cl, goal, timeout, listInterval, undrained(cl))
		}
		if *all == c.Args().Present() {
			return errors.New("wait takes either one POD or --all, or --drained")
		}
		if *all {
			first := true
			return wait(c.Context, cl, goal, timeout, listInterval, func(ctx context.Context) ([]*adminpb.Pod, error) {
				list, err := cl.ListPods(ctx, &adminpb.ListPodsRequest{WithoutArchive: !first})
				pods := filter.apply(list)
				if first && err == nil && len(pods) == 0 {
					notice(cl.stderr, "no pod in the ledger matches, so there is nothing to wait for")
				}
				first = first && err != nil
				return pods, err
			})
		}
		for _, name := range []string{"namespace", "name", "inactive"} {
			if c.IsSet(name) {
				return fmt.Errorf("--%s needs --all; one pod may be named as NAMESPACE/NAME", name)
			}
		}
		if err := onePod(c); err != nil {
			return err
		}
		return wait(c.Context, cl, goal, timeout, pollInterval, follow(cl, c.Args().First()))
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
		if slices.ContainsFunc(pods, func(p *adminpb.Pod) bool { return p.GetSource() != "" && p.GetReasonCode() == "" }) {
			return errOlder
		}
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
		clock.Sleep(ctx, min(interval, time.Until(deadline)))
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

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
