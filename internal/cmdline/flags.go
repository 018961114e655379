package cmdline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/values"
)

// Choices has the values of each flag that takes one of a few.
var Choices = map[string][]string{
	"mode":   {"enforce", "observe"},
	"output": {"table", "wide", "json", "yaml"},
	"for":    {"reclaimed", "terminal"},
	"phase":  {"Pending", "Running", "Stopped", "Succeeded", "Failed"},
}

// BareFlag is one that needs no value.
type BareFlag struct{ *cli.GenericFlag }

// TakesValue implements [cli.DocGenerationFlag].
func (BareFlag) TakesValue() bool { return false }
func (f BareFlag) String() string { return cli.FlagStringer(f) }

// ParsedFlag defines a flag whose text is parsed into target. names has a comma before a short name.
func ParsedFlag[T any](cmd *cli.Command, target *T, read func(string) (T, error), names, byDefault, usage string) {
	all := strings.Split(names, ",")
	*target, _ = read(byDefault) // each default is good
	cmd.Flags = append(cmd.Flags, &cli.StringFlag{
		Name: all[0], Aliases: all[1:], DefaultText: byDefault, Usage: usage,
		Action: func(_ *cli.Context, text string) (err error) {
			if *target, err = read(text); err != nil {
				return fmt.Errorf("--%s: %w", all[0], err)
			}
			return nil
		},
	})
}

// ChoiceFlag defines a flag that takes one of its [Choices], by default the first.
func ChoiceFlag(cmd *cli.Command, target *string, names, usage string) {
	name, _, _ := strings.Cut(names, ",")
	ParsedFlag(cmd, target, values.OneOf(Choices[name]...), names, Choices[name][0], usage+": "+strings.Join(Choices[name], ", "))
}

// BoolFlag defines a flag that is off unless it is given.
func BoolFlag(cmd *cli.Command, names, usage string) *bool {
	all := strings.Split(names, ",")
	flag := &cli.BoolFlag{Name: all[0], Aliases: all[1:], Usage: usage, Destination: new(bool), DisableDefaultText: true}
	cmd.Flags = append(cmd.Flags, flag)
	return flag.Destination
}

// FindFlag returns nil if the command has none of this name.
func FindFlag(cmd *cli.Command, name string) cli.DocGenerationFlag {
	if i := slices.IndexFunc(cmd.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) }); i >= 0 {
		return cmd.Flags[i].(cli.DocGenerationFlag)
	}
	return nil
}

// FlagNames returns the long names of a command's flags.
func FlagNames(cmd *cli.Command) []string {
	names := []string{"help"}
	for _, flag := range cmd.Flags {
		names = append(names, flag.Names()[0])
	}
	return names
}

// UsageError words the error of a bad flag.
func UsageError(c *cli.Context, err error, inCommand bool) error {
	// Package flag has no other way to tell.
	if name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); unknown {
		err = fmt.Errorf("unknown flag %q%s", name, values.Hint(name, FlagNames(c.Command), "is --%s"))
	}
	if !inCommand {
		return fmt.Errorf("%w; see %s --help", err, c.App.Name)
	}
	return fmt.Errorf("%w; see %s --help", err, c.Command.HelpName)
}

// NoArgs is the Before of a command that takes no operand.
func NoArgs(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unexpected argument %q; see %s --help", c.Args().First(), c.Command.HelpName)
	}
	return nil
}

// PodHelp says how to name a pod.
const PodHelp = "POD is a UID, a prefix of one, NAMESPACE/NAME or NAME."

// OnePod is the Before of a command about one pod.
func OnePod(c *cli.Context) error {
	if c.NArg() != 1 || c.Args().First() == "" {
		return fmt.Errorf("%s takes one POD. %s", c.Command.Name, PodHelp)
	}
	return nil
}

// Examples ends a description.
func Examples(lines ...string) string { return "\n\nExamples:\n  " + strings.Join(lines, "\n  ") }

// OutputFlag defines -o.
func OutputFlag(cmd *cli.Command, format *string) {
	ChoiceFlag(cmd, format, "output,o", "print as `FORMAT`")
}
