package cmdline

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/values"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Filter is what the flags that narrow a list have chosen.
type Filter struct {
	Namespace string
	Owner     values.Owner
	// Since is nil for all time.
	Since *timestamppb.Timestamp

	name     *regexp.Regexp
	phases   []string
	inactive bool
}

// FilterFlags gives a command --namespace, --owner and --since.
func FilterFlags(cmd *cli.Command) *Filter {
	f := ownerFlags(cmd)
	ParsedFlag(cmd, &f.Since, ago, "since", "", "only the last `DURATION`, such as 12h")
	return f
}

// PodFilterFlags gives it those, and the ones that only a list of pods has.
func PodFilterFlags(cmd *cli.Command) *Filter {
	f := FilterFlags(cmd)
	f.podFlags(cmd)
	cmd.Flags = append(cmd.Flags, &cli.StringSliceFlag{
		Name: "phase", Usage: "only pods in `PHASE`: " + strings.Join(Choices["phase"], ", "),
		Action: func(_ *cli.Context, given []string) error {
			for _, text := range given {
				phase, err := values.OneOf(Choices["phase"]...)(text)
				if err != nil {
					return fmt.Errorf("--phase: %w", err)
				}
				f.phases = append(f.phases, phase)
			}
			return nil
		},
	})
	return f
}

func ownerFlags(cmd *cli.Command) *Filter {
	f := new(Filter)
	cmd.Flags = append(cmd.Flags, &cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "only pods in `NAMESPACE`", Destination: &f.Namespace})
	ParsedFlag(cmd, &f.Owner, values.ParseOwner, "owner", "", "only pods of the controller `KIND/NAME`, or NAME; * stands for any part")
	return f
}

func (f *Filter) podFlags(cmd *cli.Command) {
	ParsedFlag(cmd, &f.name, regexp.Compile, "name", "", "only pods whose name matches `REGEXP`")
	cmd.Flags = append(cmd.Flags, &cli.BoolFlag{Name: "inactive", Usage: "only pods that are known to be over", Destination: &f.inactive, DisableDefaultText: true})
}

func ago(text string) (*timestamppb.Timestamp, error) {
	d, err := values.Duration(text)
	if err != nil {
		return nil, err
	}
	return timestamppb.New(time.Now().Add(-d)), nil
}

// Pods returns those that pass. Since is for the proxy to apply, as that takes a pod's history.
func (f *Filter) Pods(list *adminpb.ListPodsResponse) []*adminpb.Pod {
	return slices.DeleteFunc(list.GetPods(), func(p *adminpb.Pod) bool {
		return f.Namespace != "" && p.GetNamespace() != f.Namespace ||
			!f.Owner.Matches(p.GetOwner()) ||
			f.name != nil && !f.name.MatchString(p.GetName()) ||
			len(f.phases) > 0 && !slices.Contains(f.phases, p.GetPhase()) ||
			f.inactive && p.GetActive()
	})
}

// FilterArgs returns the filters that were given, as arguments for another command.
func FilterArgs(c *cli.Context) (args []string) {
	for _, name := range []string{"namespace", "owner", "since", "name", "inactive"} {
		if c.IsSet(name) {
			args = append(args, fmt.Sprintf("--%s=%v", name, c.Value(name)))
		}
	}
	for _, phase := range c.StringSlice("phase") {
		args = append(args, "--phase="+phase)
	}
	return args
}
