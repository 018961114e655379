package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/calls"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func callsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "calls",
		Usage: "list the calls in flight, and the latest slow or failed ones",
		Description: `A call is slow once it has taken 10 seconds more than its grace period, if it has
one, and stuck at 30 seconds more. A pull or a hook is never stuck. Calls that
ended in the same way about the same thing share a row, which shows the latest.
The list begins anew when the proxy is restarted or reloaded.` +
			examples("cri-ledger calls", "cri-ledger calls -o json"),
		Before: noArgs,
	}
	var format string
	outputFlag(cmd, &format)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := cl.ListCalls(c.Context, &adminpb.ListCallsRequest{})
		switch {
		case err != nil:
			return err
		case isDocument(format):
			return writeDocument(cl.stdout, format, reply)
		}
		return writeCalls(cl.stdout, reply)
	})
}

func writeCalls(w io.Writer, reply *adminpb.ListCallsResponse) error {
	row := func(c *adminpb.Call, more ...string) []string {
		pod := ""
		if c.GetUid() != "" {
			pod = c.GetNamespace() + "/" + c.GetName()
		}
		return append([]string{c.GetMethod(), cell(pod), cell(cmp.Or(c.GetContainer(), c.GetImage())), cell(c.GetCaller()), calls.Round(c.GetDuration()).String()}, more...)
	}
	inFlight := [][]string{{"METHOD", "POD", "OF", "CALLER", "AGE", "STATUS"}}
	for _, c := range reply.GetCalls() {
		inFlight = append(inFlight, row(c, map[bool]string{true: "STUCK", false: "waiting"}[c.GetStuck()]))
	}
	recent := [][]string{{"METHOD", "POD", "OF", "CALLER", "TOOK", "BEGAN", "TIMES", "ERROR"}}
	for _, c := range reply.GetRecent() {
		recent = append(recent, row(c, age(c.GetStartedAt())+" ago", fmt.Sprint(c.GetCount()), cell(c.GetError())))
	}
	return cmp.Or(writeSection(w, "In flight", inFlight), writeLine(w, ""), writeSection(w, "Slow or failed", recent))
}

// writeSection takes rows of which the first has the headings.
func writeSection(w io.Writer, title string, rows [][]string) error {
	if len(rows) == 1 {
		return writeLine(w, "%s: none", title)
	}
	return cmp.Or(writeLine(w, "%s:", title), (&table{indent: "  "}).write(w, rows...))
}
