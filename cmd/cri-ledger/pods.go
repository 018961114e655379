package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/proto"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func podsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "pods",
		Usage: "list the pods in the ledger",
		Description: "While the proxy is down, this reads the ledger file and says so.\n\n" + podLegend +
			examples("cri-ledger pods", "cri-ledger pods -n batch --phase Succeeded,Failed -o json", "cri-ledger pods --watch"),
		Before: noArgs,
	}
	filter, printer := filterFlags(cmd), new(podPrinter)
	cmd.Flags = append(cmd.Flags, &cli.StringSliceFlag{Name: "phase", Usage: "only pods in `PHASE`: " + strings.Join(choices["phase"], ", ")})
	outputFlag(cmd, &printer.format)
	quiet, watch := boolFlag(cmd, "quiet,q", "print only UIDs"), boolFlag(cmd, "watch,w", "go on to print each pod that appears or changes")

	return withClient(cmd, func(c *cli.Context, cl *client) (err error) {
		filter.phases = c.StringSlice("phase")
		for i, phase := range filter.phases {
			if filter.phases[i], err = config.OneOf(choices["phase"]...)(phase); err != nil {
				return fmt.Errorf("--phase: %w", err)
			}
		}
		if *quiet && c.IsSet("output") {
			return errors.New("--quiet and --output cannot be used together")
		}
		printer.w, printer.quiet = cl.stdout, *quiet
		return listPods(c.Context, cl, filter, printer, *watch)
	})
}

func listPods(ctx context.Context, cl *client, filter *filter, printer *podPrinter, watch bool) error {
	request := &adminpb.ListPodsRequest{}
	list, err := orFile(ctx, cl, request, cl.ListPods, (*admin.Reader).ListPods)
	if err == nil && !printer.quiet && !isDocument(printer.format) {
		cl.noteObserving(ctx)
	}
	show := func() error { return printer.print(filter.apply(list)) }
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

// filter picks pods for pods and wait --all.
type filter struct {
	namespace string
	name      *regexp.Regexp
	phases    []string
	inactive  bool
}

func filterFlags(cmd *cli.Command) *filter {
	f := new(filter)
	parsedFlag(cmd, &f.name, regexp.Compile, "name", "", "only pods whose name matches `REGEXP`")
	cmd.Flags = append(cmd.Flags,
		&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "only pods in `NAMESPACE`", Destination: &f.namespace},
		&cli.BoolFlag{Name: "inactive", Usage: "only pods that are known to be over", Destination: &f.inactive, DisableDefaultText: true})
	return f
}

func (f *filter) apply(list *adminpb.ListPodsResponse) []*adminpb.Pod {
	return slices.DeleteFunc(list.GetPods(), func(p *adminpb.Pod) bool {
		return f.namespace != "" && p.GetNamespace() != f.namespace ||
			!f.name.MatchString(p.GetName()) ||
			len(f.phases) > 0 && !slices.Contains(f.phases, p.GetPhase()) ||
			f.inactive && p.GetActive()
	})
}

// podPrinter prints a whole list first, and after that only what has changed.
type podPrinter struct {
	w      io.Writer
	format string
	quiet  bool
	table  table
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

	if isDocument(p.format) {
		if p.format == "yaml" && !first {
			if err := writeLine(p.w, "---"); err != nil {
				return err
			}
		}
		return writeDocument(p.w, p.format, &adminpb.ListPodsResponse{Pods: pods})
	}
	var rows [][]string
	wide := p.format == "wide"
	if first && !p.quiet {
		rows = append(rows, podHeadings(wide))
	}
	for _, pod := range pods {
		if p.quiet {
			rows = append(rows, []string{pod.GetUid()})
		} else {
			rows = append(rows, podRow(pod, wide))
		}
	}
	return p.table.write(p.w, rows...)
}
