package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cri-ledger/cri-ledger/internal/config"
)

// withSettings gives a command the settings as flags.
func withSettings(cmd *cobra.Command) *cobra.Command {
	configFlag(cmd)
	cmd.Flags().AddFlagSet(new(config.Config).Flags())
	offer(cmd, "mode", config.Enforce, config.Observe)
	return cmd
}

func configFlag(cmd *cobra.Command) {
	cmd.Flags().String("config", "", "read settings from `FILE`")
	cmd.Flag("config").DefValue = config.DefaultFile
}

// choiceFlag defines a flag that takes one of choices, by default the first.
func choiceFlag(cmd *cobra.Command, target *string, name, usage string, choices ...string) {
	flag := config.Var(cmd.Flags(), target, config.OneOf(choices...), name, choices[0], usage+": "+strings.Join(choices, ", "))
	offer(cmd, flag.Name, choices...)
}

func flagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name := unknown.GetSpecifiedName()
		err = fmt.Errorf("unknown flag %q%s", name, config.Hint(name, config.Names(cmd.Flags()), "is --%s"))
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; see %s --help", args[0], cmd.CommandPath())
	}
	return nil
}

const podHelp = "POD is a UID, a prefix of one, NAMESPACE/NAME or NAME."

func onePod(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return fmt.Errorf("%s takes one POD. %s", cmd.Name(), podHelp)
	}
	return nil
}

func examples(lines ...string) string { return "  " + strings.Join(lines, "\n  ") }

// withTwoDashes lets a long flag have one dash, as in -mode, where pflag would see a row of shorthands.
func withTwoDashes(root *cobra.Command, args []string) []string {
	args = append([]string{}, args...) // cobra takes nil for os.Args
	for i, arg := range args {
		if arg == "--" {
			break
		}
		name, _, _ := strings.Cut(arg, "=")
		name, dashed := strings.CutPrefix(name, "-")
		has := func(cmd *cobra.Command) bool { return cmd.Flags().Lookup(name) != nil }
		if dashed && (name == "help" || name == "version" || slices.ContainsFunc(root.Commands(), has)) {
			args[i] = "-" + arg
		}
	}
	return args
}
