package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// A line is a command line as kubectl's users write it: flags stand anywhere, and -qw or -ojson will do.
// The library takes only the command, then flags one by one, and then operands.
type line struct {
	// command is nil if the first operand names none.
	command  *cli.Command
	flags    []string
	operands []string
	// unfinished is a last flag that lacks its value.
	unfinished string
}

func readLine(app *cli.App, args []string) (l line) {
	// Before the command is known, a flag may be any command's.
	find := func(name string) cli.DocGenerationFlag {
		for _, cmd := range app.Commands {
			if flag := findFlag(cmd, name); flag != nil && (l.command == nil || l.command == cmd) {
				return flag
			}
		}
		return nil
	}
	for flagsEnded := false; len(args) > 0; {
		arg := args[0]
		args = args[1:]
		if flagsEnded || len(arg) < 2 || arg[0] != '-' {
			if cmd := app.Command(arg); cmd != nil && l.command == nil && l.operands == nil {
				l.command, flagsEnded = cmd, flagsEnded || cmd.SkipFlagParsing
			} else {
				l.operands = append(l.operands, arg)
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
			l.flags = append(l.flags, arg)
		case hasValue:
			l.flags = append(l.flags, "--"+flag.Names()[0]+"="+value)
		case !flag.TakesValue():
			l.flags = append(l.flags, "--"+flag.Names()[0])
		case len(args) == 0:
			l.unfinished = flag.Names()[0]
		default:
			l.flags, args = append(l.flags, "--"+flag.Names()[0]+"="+args[0]), args[1:]
		}
	}
	return l
}

func (l line) has(flags ...string) bool {
	return slices.ContainsFunc(l.flags, func(flag string) bool { return slices.Contains(flags, strings.TrimLeft(flag, "-")) })
}

// inOrder returns the line as the library takes it.
func (l line) inOrder() []string {
	switch {
	case l.has("help", "h") && l.command != nil:
		return []string{"", "help", l.command.Name}
	case l.command == nil && (l.has("help", "h") || l.operands != nil):
		return append([]string{"", "help", "--"}, l.operands...)
	case l.command == nil && l.has("version", "v"):
		return []string{"", "version"}
	}
	args := []string{""}
	if l.command != nil {
		if args = append(args, l.command.Name); l.command.SkipFlagParsing {
			return append(args, l.operands...)
		}
	}
	if args = append(args, l.flags...); l.unfinished != "" {
		return append(args, "--"+l.unfinished)
	}
	return slices.Concat(args, []string{"--"}, l.operands)
}
