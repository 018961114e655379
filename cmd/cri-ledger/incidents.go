package main

import (
	"cmp"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

func incidentsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "incidents",
		Usage: "list the second runs and wrong results that were prevented, or happened",
		Description: `When the runtime loses a finished container, the kubelet may run it a second time,
or report a wrong result for it. In observe mode this lists where that happened,
and in enforce mode where it was prevented. A prune after which neither is known
to follow counts as harmless. It covers the pods that are still in the ledger.` +
			examples("cri-ledger incidents", "cri-ledger incidents -o json"),
		Before: noArgs,
	}
	var format string
	outputFlag(cmd, &format)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := orFile(c.Context, cl, &adminpb.ListIncidentsRequest{}, cl.ListIncidents, (*admin.Reader).ListIncidents)
		switch {
		case err != nil:
			return err
		case isDocument(format):
			return writeDocument(cl.stdout, format, reply)
		}
		return writeIncidents(cl.stdout, reply)
	})
}

func writeIncidents(w io.Writer, reply *adminpb.ListIncidentsResponse) (err error) {
	rows, counts := [][]string{{"TIME", "POD", "KIND", "OUTCOME", "DETAIL"}}, map[[2]string]int{}
	for _, in := range reply.GetIncidents() {
		outcome := map[bool]string{true: "prevented", false: "happened"}[in.GetPrevented()]
		counts[[2]string{outcome, in.GetKind()}]++
		rows = append(rows, []string{timestamp(in.GetTime()), in.GetNamespace() + "/" + in.GetName(), in.GetKind(), outcome, in.GetDetail()})
	}
	if len(rows) > 1 {
		err = cmp.Or(new(table).write(w, rows...), writeLine(w, ""))
	}
	sum := func(outcome string) string {
		return count(counts[[2]string{outcome, string(state.SecondRun)}], "second run", "second runs") + " and " +
			count(counts[[2]string{outcome, string(state.WrongResult)}], "wrong result", "wrong results")
	}
	return cmp.Or(err, new(table).write(w,
		[]string{"Prevented:", sum("prevented")},
		[]string{"Happened:", sum("happened")},
		[]string{"Harmless:", count(int(reply.GetHarmlessPrunes()), "pruned pod", "pruned pods")}))
}
