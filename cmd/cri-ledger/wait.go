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

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// goal is the value of --for.
type goal string

const (
	reclaimed goal = "reclaimed"
	terminal  goal = "terminal"
)

func (g goal) reachedBy(p *adminpb.Pod) bool {
	if g == reclaimed {
		return p.GetReclaimed()
	}
	return p.GetPhase() == "Succeeded" || p.GetPhase() == "Failed" || p.GetGone() && !p.GetActive()
}

func waitCommand() *cli.Command {
	return &cli.Command{
		Name:      "wait",
		Usage:     "wait until pods are reclaimed or terminal",
		ArgsUsage: "POD | --all",
		Description: describe(`Exits with 0 once the state is reached. At the timeout it lists what is still
held and why, and exits with 124. It waits through a restart of the proxy.
A gone pod in which nothing runs counts as terminal.

--all covers every pod in the ledger that passes the filters. That includes
DaemonSet and static pods, which a drain leaves running, so after a drain add
--inactive to leave out the pods that are still active.

`+podHelp,
			"cri-ledger wait batch/backup --for terminal --timeout 10m",
			"cri-ledger wait --all --inactive"),
		Flags: clientFlags(append([]cli.Flag{
			&cli.StringFlag{Name: "for", Value: string(reclaimed), DefaultText: string(reclaimed), Usage: "wait for `STATE`: reclaimed or terminal"},
			&cli.StringFlag{Name: "timeout", Value: "2m", DefaultText: "2m", Usage: "give up after `DURATION`; 0 checks once"},
			&cli.BoolFlag{Name: "all", Usage: "wait for every pod that passes the filters", DisableDefaultText: true},
		}, filterFlags()...)...),
		Action: withClient(wait),
	}
}

// look returns the pods that are waited for, as they are now.
type look func(context.Context) ([]*adminpb.Pod, error)

func wait(c *cli.Context, cl *client) error {
	state, err := config.OneOf(c.String("for"), string(reclaimed), string(terminal))
	if err != nil {
		return fmt.Errorf("--for: %w", err)
	}
	timeout, err := config.Duration(c.String("timeout"))
	if err != nil {
		return fmt.Errorf("--timeout: %w", err)
	}
	look, interval, err := chooseLook(c, cl)
	if err != nil {
		return err
	}

	deadline := time.Now().Add(timeout)
	var pending []*adminpb.Pod
	for {
		// The last look gets a moment, but a proxy that hangs does not stretch the timeout.
		ctx, cancel := context.WithTimeout(c.Context, max(time.Until(deadline), 2*time.Second))
		pods, err := look(ctx)
		cancel()
		if err == nil {
			if pending = slices.DeleteFunc(pods, goal(state).reachedBy); len(pending) == 0 {
				return nil
			}
		}
		switch {
		case c.Err() != nil:
			return errInterrupted
		case err != nil && !errors.Is(err, errDown):
			return err
		case !time.Now().Before(deadline):
			if err == nil {
				noteObserving(c, cl)
				err = fmt.Errorf("%s not %s", count(len(pending), "pod is", "pods are"), state)
			}
			if len(pending) > 0 {
				_ = (&podPrinter{w: c.App.Writer, format: "wide"}).print(pending) // the timeout is the error to report
			}
			return fmt.Errorf("%w after %s: %w", errTimeout, timeout, err)
		}
		cl.rideOut(err)
		sleep(c.Context, min(interval, time.Until(deadline)))
	}
}

func chooseLook(c *cli.Context, cl *client) (look, time.Duration, error) {
	if c.Bool("all") == c.Args().Present() {
		return nil, 0, errors.New("wait takes either one POD or --all")
	}
	if c.Bool("all") {
		filter, err := newFilter(c)
		return func(ctx context.Context) ([]*adminpb.Pod, error) {
			list, err := cl.ListPods(ctx, &adminpb.ListPodsRequest{})
			return filter.apply(list.GetPods()), err
		}, listInterval, err
	}
	for _, flag := range filterFlags() {
		if name := flag.Names()[0]; c.IsSet(name) {
			return nil, 0, fmt.Errorf("--%s needs --all; one pod may be named as NAMESPACE/NAME", name)
		}
	}
	pod, err := podOperand(c)
	return follow(cl, pod), pollInterval, err
}

// follow resolves pod once and then keeps to its UID, as the name may pass to another pod.
func follow(cl *client, pod string) look {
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
