package output

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// CallsLegend explains what is printed.
const CallsLegend = `A call is slow once it has taken 10 seconds more than its grace period, if it has
one, and stuck at 30 seconds more. A pull or a hook is never stuck. Calls that
ended in the same way about the same thing share a row, which shows the latest.
The list begins anew when the proxy is restarted or reloaded.`

// WriteCalls prints the calls in flight, and then the slow or failed ones.
func WriteCalls(w io.Writer, answers Answers[*adminpb.ListCallsResponse]) error {
	inFlight := rowsOf(answers, (*adminpb.ListCallsResponse).GetCalls, []string{"METHOD", "POD", "OF", "CALLER", "AGE", "STATUS"},
		func(c *adminpb.Call) []string {
			return callRow(c, map[bool]string{true: "STUCK", false: "waiting"}[c.GetStuck()])
		})
	recent := rowsOf(answers, (*adminpb.ListCallsResponse).GetRecent, []string{"METHOD", "POD", "OF", "CALLER", "TOOK", "BEGAN", "TIMES", "ERROR"},
		func(c *adminpb.Call) []string {
			return callRow(c, age(c.GetStartedAt())+" ago", fmt.Sprint(c.GetCount()), cell(c.GetError()))
		})
	return cmp.Or(writeSection(w, "In flight", inFlight), WriteLine(w, ""), writeSection(w, "Slow or failed", recent))
}

func callRow(c *adminpb.Call, more ...string) []string {
	pod := ""
	if c.GetUid() != "" {
		pod = c.GetNamespace() + "/" + c.GetName()
	}
	return append([]string{c.GetMethod(), cell(pod), cell(cmp.Or(c.GetContainer(), c.GetImage())), cell(c.GetCaller()), Round(c.GetDuration()).String()}, more...)
}

func writeSection(w io.Writer, title string, rows iter.Seq[[]string]) error {
	for range rows {
		return cmp.Or(WriteLine(w, "%s:", title), (&Table{Indent: "  "}).stream(w, rows))
	}
	return WriteLine(w, "%s: none", title)
}

// Round gives a duration the precision that a person wants.
func Round(d *durationpb.Duration) time.Duration {
	if d.AsDuration() < 10*time.Second {
		return d.AsDuration().Round(time.Millisecond)
	}
	return d.AsDuration().Round(time.Second)
}
