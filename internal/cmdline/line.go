package cmdline

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// A Line is a command line as kubectl's users write it: flags stand anywhere, and -qw or -ojson will do.
// The library takes only the command, then flags one by one, and then operands.
type Line struct {
	// Command is nil if the first operand names none.
	Command  *cli.Command
	Flags    []string
	Operands []string
	// Unfinished is a last flag that lacks its value.
	Unfinished string
}

// ReadLine sorts the arguments of an app.
func ReadLine(app *cli.App, args []string) (l Line) {
	// Before the command is known, a flag may be any command's.
	find := func(name string) cli.DocGenerationFlag {
		for _, cmd := range app.Commands {
			if flag := FindFlag(cmd, name); flag != nil && (l.Command == nil || l.Command == cmd) {
				return flag
			}
		}
		return nil
	}
	for flagsEnded := false; len(args) > 0; {
		arg := args[0]
		args = args[1:]
		if flagsEnded || len(arg) < 2 || arg[0] != '-' {
			if cmd := app.Command(arg); cmd != nil && l.Command == nil && l.Operands == nil {
				l.Command, flagsEnded = cmd, flagsEnded || cmd.SkipFlagParsing
			} else {
				l.Operands = append(l.Operands, arg)
			}
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
		switch flag, short := find(name), find(arg[1:2]); {
		case arg == "--":
			flagsEnded = true
		case flag == nil && short != nil && short.TakesValue():
			args = slices.Concat([]string{arg[:2], arg[2:]}, args)
		case flag == nil && short != nil:
			args = slices.Concat([]string{arg[:2], "-" + arg[2:]}, args)
		case flag == nil:
			l.Flags = append(l.Flags, arg)
		case hasValue:
			l.Flags = append(l.Flags, "--"+flag.Names()[0]+"="+value)
		case !flag.TakesValue():
			l.Flags = append(l.Flags, "--"+flag.Names()[0])
		case len(args) == 0:
			l.Unfinished = flag.Names()[0]
		default:
			l.Flags, args = append(l.Flags, "--"+flag.Names()[0]+"="+args[0]), args[1:]
		}
	}
	return l
}

func (l Line) has(flags ...string) bool {
	return slices.ContainsFunc(l.Flags, func(flag string) bool { return slices.Contains(flags, strings.TrimLeft(flag, "-")) })
}

// inOrder returns the line as the library takes it.
func (l Line) inOrder() []string {
	switch {
	case l.has("help", "h") && l.Command != nil:
		return []string{"", "help", l.Command.Name}
	case l.Command == nil && (l.has("help", "h") || l.Operands != nil):
		return append([]string{"", "help", "--"}, l.Operands...)
	case l.Command == nil && l.has("version", "v"):
		return []string{"", "version"}
	}
	args := []string{""}
	if l.Command != nil {
		if args = append(args, l.Command.Name); l.Command.SkipFlagParsing {
			return append(args, l.Operands...)
		}
	}
	if args = append(args, l.Flags...); l.Unfinished != "" {
		return append(args, "--"+l.Unfinished)
	}
	return slices.Concat(args, []string{"--"}, l.Operands)
}
