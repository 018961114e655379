package main

import (
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// filter picks pods for pods and wait --all.
type filter struct {
	namespace string
	name      *regexp.Regexp
	phases    []string
	inactive  bool
}

func filterFlags(cmd *cobra.Command) *filter {
	f := new(filter)
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "only pods in `NAMESPACE`")
	config.Var(cmd.Flags(), &f.name, regexp.Compile, "name", "", "only pods whose name matches `REGEXP`")
	cmd.Flags().BoolVar(&f.inactive, "inactive", false, "only pods that are known to be over")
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
