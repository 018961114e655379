package output

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// DetailsLegend explains what is printed.
const DetailsLegend = `RECORD is present if the runtime has it, removed if a client removed it through
the proxy, and lost if it went any other way. pods --help explains the rest.`

// WriteDetails prints all that a node has on a pod.
func WriteDetails(w io.Writer, node string, reply *adminpb.InspectPodResponse, wide bool) error {
	p := reply.GetPod()
	facts := [][]string{
		{"Pod:", PodName(p)},
		{"UID:", p.GetUid()},
		{"Owner:", cell(p.GetOwner())},
		{"Origin:", cell(p.GetOrigin())},
		{"First seen:", timestamp(p.GetCreatedAt())},
		{"Restart policy:", cell(reply.GetRestartPolicy())},
		{"Cgroup parent:", cell(reply.GetCgroupParent())},
		{"Phase:", p.GetPhase()},
		{"Reason:", cell(p.GetReason())},
		{"Cause:", cell(cmp.Or(p.GetCause(), p.GetCauseCode()))},
		{"Source:", cell(p.GetSource())},
		{"Deleted:", yesOrNo(p.GetGone())},
		{"Cleanup:", cleanup(p)},
		{"Tombstones:", fmt.Sprint(p.GetTombstones())},
		{"Refusals:", fmt.Sprint(p.GetRefusals())},
	}
	if t := p.GetTerminating(); t != nil {
		facts = append(facts, []string{"Terminating:", fmt.Sprintf("since %s, %s, at %s", timestamp(t.GetSince()), deadline(t), timestamp(t.GetDeadline()))})
	}
	if node != "" {
		facts = slices.Insert(facts, 2, []string{"Node:", node})
	}
	if err := new(Table).Write(w, facts...); err != nil {
		return err
	}

	var sandboxes, containers, runs, history [][]string
	for _, r := range reply.GetSandboxes() {
		sandboxes = append(sandboxes, []string{short(r.GetId(), wide), fmt.Sprint(r.GetAttempt()), r.GetState(), whereabouts(r)})
	}
	for _, r := range reply.GetContainers() {
		containers = append(containers, []string{
			short(r.GetId(), wide), cell(r.GetName()), fmt.Sprint(r.GetAttempt()), r.GetState(), exitCode(r.ExitCode), cell(r.GetReason()), whereabouts(r),
		})
		runs = append(runs, []string{
			cell(r.GetName()), cell(r.GetImage()), timestamp(r.GetStartedAt()), timestamp(r.GetFinishedAt()), cell(r.GetStoppedBy()), cell(r.GetMessage()),
		})
	}
	for _, e := range reply.GetHistory() {
		history = append(history, []string{timestamp(e.GetTime()), e.GetKind(), e.GetDetail()})
	}

	for _, section := range []struct {
		title          string
		headings, rows [][]string
	}{
		{"Waits for", nil, column(waits(p.GetTerminating()))},
		{"Not cleaned up", nil, column(holds(p))},
		{"Left to the kubelet", nil, column(p.GetLeft())},
		{"Sandboxes", [][]string{{"ID", "ATTEMPT", "STATE", "RECORD"}}, sandboxes},
		{"Containers", [][]string{{"ID", "NAME", "ATTEMPT", "STATE", "EXIT", "REASON", "RECORD"}}, containers},
		{"Runs", [][]string{{"NAME", "IMAGE", "STARTED", "FINISHED", "STOPPED BY", "MESSAGE"}}, runs},
		{"History", nil, history},
	} {
		if len(section.rows) == 0 {
			continue
		}
		if _, err := fmt.Fprintf(w, "\n%s:\n", section.title); err != nil {
			return err
		}
		if err := (&Table{Indent: "  "}).Write(w, append(section.headings, section.rows...)...); err != nil {
			return err
		}
	}
	return nil
}

func whereabouts(r *adminpb.Record) string {
	switch {
	case r.GetHidden():
		return "removed"
	case r.GetLost():
		return "lost"
	}
	return "present"
}

func column(values []string) (rows [][]string) {
	for _, value := range values {
		rows = append(rows, []string{value})
	}
	return rows
}

func timestamp(t *timestamppb.Timestamp) string {
	if t == nil {
		return cell()
	}
	return t.AsTime().Format(time.RFC3339)
}
