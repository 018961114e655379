package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

var phases = []string{"Pending", "Running", "Stopped", "Succeeded", "Failed"}

// filter picks pods for pods and wait --all.
type filter struct {
	namespace string
	name      *regexp.Regexp
	phases    []string
	inactive  bool
}

func filterFlags(own ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "only pods in `NAMESPACE`"},
		&cli.StringFlag{Name: "name", Usage: "only pods whose name matches `REGEXP`"},
		&cli.BoolFlag{Name: "inactive", Usage: "only pods that are known to be over", DisableDefaultText: true},
	}, own...)
}

func newFilter(c *cli.Context) (f filter, err error) {
	f = filter{namespace: c.String("namespace"), inactive: c.Bool("inactive")}
	if f.name, err = regexp.Compile(c.String("name")); err != nil {
		return f, fmt.Errorf("--name: %w", err)
	}
	for _, value := range c.StringSlice("phase") {
		phase, err := config.OneOf(strings.TrimSpace(value), phases...)
		if err != nil {
			return f, fmt.Errorf("--phase: %w", err)
		}
		f.phases = append(f.phases, phase)
	}
	return f, nil
}

func (f filter) apply(pods []*adminpb.Pod) []*adminpb.Pod {
	return slices.DeleteFunc(pods, func(p *adminpb.Pod) bool {
		return f.namespace != "" && p.GetNamespace() != f.namespace ||
			!f.name.MatchString(p.GetName()) ||
			len(f.phases) > 0 && !slices.Contains(f.phases, p.GetPhase()) ||
			f.inactive && p.GetActive()
	})
}
