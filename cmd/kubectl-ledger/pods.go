package main

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func podsCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "pods",
		Usage: "list the pods in the nodes' ledgers, deleted ones too",
		Description: output.PodLegend +
			cmdline.Examples("kubectl ledger pods --owner Job/backup", "kubectl ledger pods --phase Failed --since 1h -o json", "kubectl ledger pods --node worker-7"),
		Before: cmdline.NoArgs,
	}
	var format string
	cmdline.PodFilterFlags(cmd)
	cmdline.OutputFlag(cmd, &format)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		answers, err := askForList[adminpb.ListPodsResponse](c, f)
		if err != nil {
			return err
		}
		if !output.IsDocument(format) && countPods(answers) == 0 {
			return cmp.Or(output.WriteLine(f.stdout, "No pod matches."), f.writeCoverage(), f.gaps())
		}
		withJobs := func(yield func(string, *adminpb.ListPodsResponse) bool) {
			for node, reply := range answers {
				for _, pod := range reply.GetPods() {
					f.addJobStatus(c.Context, pod)
				}
				if !yield(node, reply) {
					return
				}
			}
		}
		return cmp.Or(f.writePods(format, withJobs, format == "wide"), f.gaps())
	})
}

func (f *fleet) writePods(format string, answers output.Answers[*adminpb.ListPodsResponse], wide bool) error {
	if output.IsDocument(format) {
		return f.writeDocument(format, nil, output.ListOf("pods", answers, (*adminpb.ListPodsResponse).GetPods))
	}
	return output.WritePods(f.stdout, answers, wide)
}

func countPods(answers output.Answers[*adminpb.ListPodsResponse]) (pods int) {
	for _, reply := range answers {
		pods += len(reply.GetPods())
	}
	return pods
}
