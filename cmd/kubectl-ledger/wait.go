package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func waitCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "wait", ArgsUsage: "POD | --all | --drained",
		Usage: "wait until pods are reclaimed or terminal, or nodes are drained",
		Description: `Exits with 0 once every node has said that the state is reached. At the timeout it
lists what is still held and why, and exits with 124.

--all covers every pod in the ledgers that passes the filters.
--drained waits until every pod has stopped and is reclaimed, except DaemonSet
and static pods that are not deleted.

` + podHelp +
			cmdline.Examples("kubectl ledger wait --drained --node worker-7 --timeout 10m", "kubectl ledger wait --all --owner Job/backup --for terminal"),
	}
	wait := cmdline.WaitFlags(cmd)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		if err := wait.Check(c, "namespace"); err != nil {
			return err
		}
		pending := replies[adminpb.ListPodsResponse, *adminpb.ListPodsResponse]{}
		q := query{args: []string{"wait", "--output=json"}, until: time.Now().Add(wait.Timeout), alsoCode: cmdline.ExitTimeout, take: pending.take}
		switch {
		case *wait.Drained:
			q.args = append(q.args, "--drained")
		case *wait.All:
			q.args = slices.Concat(q.args, []string{"--for=" + wait.Goal, "--all"}, cmdline.FilterArgs(c))
		default:
			reply, err := f.locate(c)
			if err != nil {
				return err
			}
			q.args = append(q.args, "--for="+wait.Goal, "--", reply.GetPod().GetUid())
		}
		if err := f.ask(c.Context, q); err != nil {
			return err
		}
		var timedOut error
		if pods := countPods(pending.all); pods > 0 {
			timedOut = wait.TimedOut(pods)
		}
		return cmp.Or(f.writePods(wait.Format, pending.all, true), timedOut, f.gaps())
	})
}
