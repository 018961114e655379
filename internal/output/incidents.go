package output

import (
	"cmp"
	"io"
	"slices"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// IncidentsLegend explains what is printed.
const IncidentsLegend = `When the runtime loses a finished container, the kubelet may run it a second time,
or report a wrong result for it. In observe mode this lists where that happened,
and in enforce mode where it was prevented. A prune after which neither is known
to follow counts as harmless. It covers the pods that are still in the ledger.`

// WriteIncidents prints the incidents, oldest first, and their sums.
func WriteIncidents(w io.Writer, answers Answers[*adminpb.ListIncidentsResponse]) (err error) {
	outcomes := map[bool]string{true: "prevented", false: "happened"}
	rows := slices.Collect(rowsOf(answers, (*adminpb.ListIncidentsResponse).GetIncidents, []string{"TIME", "POD", "OWNER", "KIND", "OUTCOME", "DETAIL"},
		func(in *adminpb.Incident) []string {
			return []string{timestamp(in.GetTime()), in.GetNamespace() + "/" + in.GetName(), cell(in.GetOwner()), in.GetKind(), outcomes[in.GetPrevented()], in.GetDetail()}
		}))
	if len(rows) > 0 {
		when := slices.Index(rows[0], "TIME")
		slices.SortStableFunc(rows[1:], func(a, b []string) int { return cmp.Compare(a[when], b[when]) })
		err = cmp.Or(new(Table).Write(w, rows...), WriteLine(w, ""))
	}

	counts, harmless := map[bool]map[state.Harm]int{true: {}, false: {}}, 0
	retried := map[string]bool{}
	for _, reply := range answers {
		harmless += int(reply.GetHarmlessPrunes())
		for _, in := range reply.GetIncidents() {
			counts[in.GetPrevented()][state.Harm(in.GetKind())]++
			if in.GetJobRetries() {
				retried[in.GetUid()] = true
			}
		}
	}
	sum := func(prevented bool) string {
		return Count(counts[prevented][state.SecondRun], "second run", "second runs") + " and " + Count(counts[prevented][state.WrongResult], "wrong result", "wrong results")
	}
	happened := sum(false)
	if len(retried) > 0 {
		happened += ", which made Jobs retry " + Count(len(retried), "pod that had succeeded", "pods that had succeeded")
	}
	return cmp.Or(err, new(Table).Write(w,
		[]string{"Prevented:", sum(true)},
		[]string{"Happened:", happened},
		[]string{"Harmless:", Count(harmless, "pruned pod", "pruned pods")}))
}
