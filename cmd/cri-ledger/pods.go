package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func podsCommand() *cli.Command {
	return &cli.Command{
		Name:  "pods",
		Usage: "list the pods in the ledger",
		Description: describe("While the proxy is down, this reads the ledger file and says so.",
			"cri-ledger pods",
			"cri-ledger pods -n batch --phase Succeeded,Failed -o json",
			"cri-ledger pods --watch"),
		Flags: clientFlags(filterFlags(
			&cli.StringSliceFlag{Name: "phase", Usage: "only pods in `PHASE`: " + strings.Join(phases, ", ")},
			outputFlag(),
			&cli.BoolFlag{Name: "quiet", Aliases: []string{"q"}, Usage: "print only UIDs", DisableDefaultText: true},
			&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Usage: "go on to print each pod that appears or changes", DisableDefaultText: true},
		)...),
		Before: noOperands,
		Action: withClient(listPods),
	}
}

func listPods(c *cli.Context, cl *client) error {
	filter, err := newFilter(c)
	if err != nil {
		return err
	}
	printer := podPrinter{w: c.App.Writer, quiet: c.Bool("quiet")}
	if printer.format, err = outputFormat(c); err != nil {
		return err
	}
	if printer.quiet && c.IsSet("output") {
		return errors.New("--quiet and --output cannot be used together")
	}

	request := &adminpb.ListPodsRequest{}
	list, err := cl.ListPods(c.Context, request)
	if err == nil && !printer.quiet && !isDocument(printer.format) {
		noteObserving(c, cl)
	}
	err = cl.orFile(err, func(file *admin.Server) (err error) {
		list, err = file.ListPods(c.Context, request)
		return err
	})
	if err != nil {
		return err
	}
	if err := printer.print(filter.apply(list.GetPods())); err != nil {
		return err
	}

	for c.Bool("watch") && sleep(c.Context, listInterval) {
		list, err := cl.ListPods(c.Context, request)
		if c.Err() != nil || cl.rideOut(err) {
			continue
		}
		if err == nil {
			err = printer.print(filter.apply(list.GetPods()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteObserving keeps what observe mode reports from being read as fact.
func noteObserving(c *cli.Context, cl *client) {
	if status, err := cl.Status(c.Context, &adminpb.StatusRequest{}); err == nil && status.GetMode() == config.Observe {
		notice(cl.stderr, "the proxy is in observe mode: it shows, refuses and reclaims nothing, and reports what it would do")
	}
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

func podHeadings(wide bool) []string {
	row := []string{"UID", "NAMESPACE", "NAME", "PHASE", "STATE", "TOMBSTONES", "REFUSALS", "AGE"}
	if wide {
		row = append(row, "ORIGIN", "SOURCE", "REASON")
	}
	return append(row, "HELD")
}

func podRow(p *adminpb.Pod, wide bool) []string {
	age := ""
	if p.GetCreatedAt() != nil {
		age = duration.HumanDuration(max(0, time.Since(p.GetCreatedAt().AsTime())))
	}
	row := []string{
		short(p.GetUid(), wide), cell(p.GetNamespace()), cell(p.GetName()), p.GetPhase(), podState(p),
		fmt.Sprint(p.GetTombstones()), fmt.Sprint(p.GetRefusals()), cell(age),
	}
	if wide {
		row = append(row, cell(p.GetOrigin()), cell(p.GetSource()), cell(p.GetReason()))
	}
	return append(row, cell(p.GetHeld()...))
}

func podState(p *adminpb.Pod) string {
	state := "inactive"
	switch {
	case p.GetActive():
		state = "active"
	case p.GetReclaimed():
		state = "reclaimed"
	}
	if p.GetGone() {
		state += ",gone"
	}
	return state
}

func podName(p *adminpb.Pod) string { return p.GetNamespace() + "/" + p.GetName() }
