package main

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

func doctorCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "doctor",
		Usage: "check the nodes and say what to do",
		Description: `Prints each node's warnings and faults, and exits with 1 on a fault. For one node,
or with -o wide, it also prints what is in order. It changes nothing.` +
			cmdline.Examples("kubectl ledger doctor", "kubectl ledger doctor --node worker-7"),
		Before: cmdline.NoArgs,
	}
	var format string
	cmdline.OutputFlag(cmd, &format)
	return withFleet(cmd, func(c *cli.Context, f *fleet) error {
		var sum output.Diagnosis
		findings := map[string][]output.Finding{}
		err := f.ask(c.Context, query{args: []string{"doctor", "--output=json"}, alsoCode: cmdline.ExitError, take: func(a answer) error {
			var diagnosis output.Diagnosis
			err := json.Unmarshal(a.stdout, &diagnosis)
			sum.Faults += diagnosis.Faults
			findings[a.node] = slices.DeleteFunc(diagnosis.Findings, func(finding output.Finding) bool {
				return finding.Level == "ok" && format == "table" && len(f.nodes) > 1
			})
			return err
		}})
		if err != nil {
			return err
		}
		answers := func(yield func(string, output.Diagnosis) bool) {
			for _, node := range f.nodes {
				if !yield(node, output.Diagnosis{Findings: findings[node]}) {
					return
				}
			}
		}
		if output.IsDocument(format) {
			list := output.ListOf("findings", answers, func(d output.Diagnosis) []output.Finding { return d.Findings })
			return cmp.Or(f.writeDocument(format, map[string]any{"faults": sum.Faults}, list), sum.Err(), f.gaps())
		}
		return cmp.Or(output.WriteFindings(f.stdout, answers), f.writeCoverage(), sum.Err(), f.gaps())
	})
}
