package main

import (
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func inspectCommand() *cli.Command {
	cmd := &cli.Command{
		Name: "inspect", ArgsUsage: "POD",
		Usage: "show a pod's phase, records and history",
		Description: podHelp + `
While the proxy is down, this reads the ledger file and says so.

RECORD is present if the runtime has it, removed if a client removed it through
the proxy, and lost if it went any other way. pods --help explains the rest.` +
			examples("cri-ledger inspect batch/backup", "cri-ledger inspect 3f9c -o json"),
		Before: onePod,
	}
	var format string
	outputFlag(cmd, &format)
	return withClient(cmd, func(c *cli.Context, cl *client) error {
		reply, err := orFile(c.Context, cl, &adminpb.InspectPodRequest{Pod: c.Args().First()}, cl.InspectPod, (*admin.Reader).InspectPod)
		switch {
		case err != nil:
			return err
		case isDocument(format):
			return writeDocument(cl.stdout, format, reply)
		}
		cl.noteObserving(c.Context)
		return writeDetails(cl.stdout, reply, format == "wide")
	})
}

func writeDetails(w io.Writer, reply *adminpb.InspectPodResponse, wide bool) error {
	p := reply.GetPod()
	err := new(table).write(w, [][]string{
		{"Pod:", podName(p)},
		{"UID:", p.GetUid()},
		{"Owner:", cell(p.GetOwner())},
		{"Origin:", cell(p.GetOrigin())},
		{"First seen:", timestamp(p.GetCreatedAt())},
		{"Restart policy:", cell(reply.GetRestartPolicy())},
		{"Cgroup parent:", cell(reply.GetCgroupParent())},
		{"Phase:", p.GetPhase()},
		{"Reason:", cell(p.GetReason())},
		{"Source:", cell(p.GetSource())},
		{"Deleted:", yesOrNo(p.GetGone())},
		{"Cleanup:", cleanup(p)},
		{"Tombstones:", fmt.Sprint(p.GetTombstones())},
		{"Refusals:", fmt.Sprint(p.GetRefusals())},
	}...)
	if err != nil {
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
		if err := (&table{indent: "  "}).write(w, append(section.headings, section.rows...)...); err != nil {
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
