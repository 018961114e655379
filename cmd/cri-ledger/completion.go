package main

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish",
		Short:     "print a shell's completion script",
		Long:      "It completes commands, flags and pods. The packages install it.\nIn bash it needs the package bash-completion.",
		Example:   examples("source <(cri-ledger completion bash)"),
		Args:      cobra.ArbitraryArgs,
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch strings.Join(args, " ") {
			case "bash":
				return cmd.Root().GenBashCompletionV2(cmd.OutOrStdout(), true)
			case "zsh":
				return cmd.Root().GenZshCompletion(cmd.OutOrStdout())
			case "fish":
				return cmd.Root().GenFishCompletion(cmd.OutOrStdout(), true)
			}
			return errors.New("completion takes one of bash, zsh, fish")
		},
	}
}

// offer completes the value of a flag that cmd has.
func offer(cmd *cobra.Command, flag string, choices ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// shellSafe is what may be put on a command line without quotes.
var shellSafe = regexp.MustCompile(`^\w[\w./-]*$`)

func (cl *client) completePod(cmd *cobra.Command, _ []string, word string) (names []string, _ cobra.ShellCompDirective) {
	if cl.connect(cmd) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer cl.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	list, _ := cl.ListPods(ctx, &adminpb.ListPodsRequest{}) // without the proxy there is nothing to offer
	for _, pod := range list.GetPods() {
		name := pod.GetName()
		if strings.Contains(word, "/") {
			name = podName(pod)
		}
		if shellSafe.MatchString(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
