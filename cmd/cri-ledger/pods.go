package main

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/proto"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func podsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "pods",
		Usage: "list the pods in the ledger",
		Description: "While the proxy is down, this reads the ledger file and says so.\n\n" + output.PodLegend +
			cmdline.Examples("cri-ledger pods", "cri-ledger pods -n batch --phase Succeeded,Failed -o json", "cri-ledger pods --watch"),
		Before: cmdline.NoArgs,
	}
	filter, printer := cmdline.PodFilterFlags(cmd), new(podPrinter)
	cmdline.OutputFlag(cmd, &printer.format)
	quiet, watch := cmdline.BoolFlag(cmd, "quiet,q", "print only UIDs"), cmdline.BoolFlag(cmd, "watch,w", "go on to print each pod that appears or changes")

	return withClient(cmd, func(c *cli.Context, cl *client) error {
		if *quiet && c.IsSet("output") {
			return errors.New("--quiet and --output cannot be used together")
		}
		printer.w, printer.quiet = cl.stdout, *quiet
		return listPods(c.Context, cl, filter, printer, *watch)
	})
}

func listPods(ctx context.Context, cl *client, filter *cmdline.Filter, printer *podPrinter, watch bool) error {
	request := &adminpb.ListPodsRequest{Since: filter.Since}
	list, err := orFile(ctx, cl, request, cl.ListPods, (*admin.Reader).ListPods)
	if err == nil && !printer.quiet {
		cl.noteObserving(ctx)
	}
	show := func() error { return printer.print(filter.Pods(list)) }
	if err == nil {
		err = show()
	}
	request.WithoutArchive = true // what is there does not change
	for err == nil && watch && clock.Sleep(ctx, listInterval) {
		if list, err = cl.ListPods(ctx, request); ctx.Err() != nil || cl.rideOut(err) {
			err = nil
		} else if err == nil {
			err = show()
		}
	}
	return err
}

// podPrinter prints a whole list first, and after that only what has changed.
type podPrinter struct {
	w      io.Writer
	format string
	quiet  bool
	table  output.Table
	// shown is the last list, by UID. It is nil before the first.
	shown map[string]*adminpb.Pod
}

func (p *podPrinter) print(pods []*adminpb.Pod) error {
	first, before := p.shown == nil, p.shown
	p.shown = make(map[string]*adminpb.Pod, len(pods))
	for _, pod := range pods {
		p.shown[pod.GetUid()] = pod
	}
	pods = slices.DeleteFunc(pods, func(pod *adminpb.Pod) bool { return proto.Equal(pod, before[pod.GetUid()]) })
	if !first && len(pods) == 0 {
		return nil
	}

	if output.IsDocument(p.format) {
		if p.format == "yaml" && !first {
			if err := output.WriteLine(p.w, "---"); err != nil {
				return err
			}
		}
		return output.WriteDocument(p.w, p.format, &adminpb.ListPodsResponse{Pods: pods})
	}
	var rows [][]string
	wide := p.format == "wide"
	if first && !p.quiet {
		rows = append(rows, output.PodHeadings(wide))
	}
	for _, pod := range pods {
		if p.quiet {
			rows = append(rows, []string{pod.GetUid()})
		} else {
			rows = append(rows, output.PodRow(pod, wide))
		}
	}
	return p.table.Write(p.w, rows...)
}
