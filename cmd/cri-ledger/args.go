package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
)

// arrange lets flags stand anywhere, as with kubectl. It returns the command,
// then the flags, then the operands, which is the only order that cli parses.
func arrange(app *cli.App, args []string) []string {
	if len(args) > 0 && args[0] == completeName {
		return args
	}
	var flags, operands []string
	dangling := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			operands = append(operands, args[i+1:]...)
			i = len(args)
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case takesValue(app, arg) && i+1 < len(args):
			i++
			flags = append(flags, arg, args[i])
		case strings.HasPrefix(arg, "-o") && slices.Contains(formats, arg[2:]):
			flags = append(flags, "-o", arg[2:])
		default:
			dangling = takesValue(app, arg)
			flags = append(flags, arg)
		}
	}
	switch {
	case len(operands) == 0:
		return flags
	case dangling || slices.Contains(flags, "-h") || slices.Contains(flags, "--help"):
		// An operand would be taken for the flag's value, or for a help topic.
		return slices.Concat(operands[:1], flags)
	}
	return slices.Concat(operands[:1], flags, []string{"--"}, operands[1:])
}

// takesValue reports whether arg is a flag that uses up the next argument.
func takesValue(app *cli.App, arg string) bool {
	name := strings.TrimLeft(arg, "-")
	for _, command := range app.Commands {
		for _, flag := range command.Flags {
			if _, isSwitch := flag.(*cli.BoolFlag); name != arg && slices.Contains(flag.Names(), name) {
				return !isSwitch
			}
		}
	}
	return false
}

func usageError(c *cli.Context, err error, _ bool) error {
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !unknown {
		return fmt.Errorf("%w; see %s --help", err, c.Command.HelpName)
	}
	return fmt.Errorf("unknown flag %q; the nearest is --%s; see %s --help",
		name, config.Nearest(name, flagNames(c.Command)), c.Command.HelpName)
}

func commandNames(app *cli.App) []string {
	var names []string
	for _, command := range app.VisibleCommands() {
		names = append(names, command.Name)
	}
	return names
}

func flagNames(command *cli.Command) []string {
	var names []string
	for _, flag := range command.Flags {
		names = append(names, flag.Names()[0])
	}
	return names
}

func noOperands(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unexpected argument %q; see %s --help", c.Args().First(), c.Command.HelpName)
	}
	return nil
}

const podHelp = "POD is a UID, a prefix of one, NAMESPACE/NAME or NAME."

func podOperand(c *cli.Context) (string, error) {
	if c.NArg() != 1 || c.Args().First() == "" {
		return "", fmt.Errorf("%s takes one POD: a UID, a prefix of one, NAMESPACE/NAME or NAME", c.Command.Name)
	}
	return c.Args().First(), nil
}

// describe lays out a command's long help.
func describe(text string, examples ...string) string {
	return text + "\n\nExamples:\n  " + strings.Join(examples, "\n  ")
}
