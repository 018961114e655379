package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
)

// choices has the values of each flag that takes one of a few.
var choices = map[string][]string{
	"mode":   {config.Enforce, config.Observe},
	"output": {"table", "wide", "json", "yaml"},
	"for":    {"reclaimed", "terminal"},
	"phase":  {"Pending", "Running", "Stopped", "Succeeded", "Failed"},
}

var configKey = config.Key{Name: "config", Default: config.DefaultFile, Usage: "read settings from `FILE`"}

// settingFlags gives a command the settings as flags. It returns those that will be given, even on a line that is bad further on.
func settingFlags(cmd *cli.Command) config.Given {
	given := config.Given{}
	for _, key := range append([]config.Key{configKey}, config.Keys()...) {
		givenFlag(cmd, given, key)
	}
	return given
}

func givenFlag(cmd *cli.Command, given config.Given, key config.Key) {
	flag := &cli.GenericFlag{Name: key.Name, Usage: key.Usage, DefaultText: key.Default, Value: givenText{given, key}}
	if key.Kind() == "" {
		cmd.Flags = append(cmd.Flags, bareFlag{flag})
	} else {
		cmd.Flags = append(cmd.Flags, flag)
	}
}

// givenText leaves the judging of a value to package config.
type givenText struct {
	given config.Given
	key   config.Key
}

func (v givenText) String() string   { return v.given[v.key.Name] }
func (v givenText) IsBoolFlag() bool { return v.key.Kind() == "" }

func (v givenText) Set(text string) error {
	v.given[v.key.Name] = text
	return nil
}

// bareFlag is one that needs no value.
type bareFlag struct{ *cli.GenericFlag }

func (bareFlag) TakesValue() bool { return false }
func (f bareFlag) String() string { return cli.FlagStringer(f) }

// parsedFlag defines a flag whose text is parsed into target. names has a comma before a short name.
func parsedFlag[T any](cmd *cli.Command, target *T, parse func(string) (T, error), names, byDefault, usage string) {
	all := strings.Split(names, ",")
	*target, _ = parse(byDefault) // each default is good
	cmd.Flags = append(cmd.Flags, &cli.StringFlag{
		Name: all[0], Aliases: all[1:], DefaultText: byDefault, Usage: usage,
		Action: func(_ *cli.Context, text string) (err error) {
			if *target, err = parse(text); err != nil {
				return fmt.Errorf("--%s: %w", all[0], err)
			}
			return nil
		},
	})
}

// choiceFlag defines a flag that takes one of its choices, by default the first.
func choiceFlag(cmd *cli.Command, target *string, names, usage string) {
	name, _, _ := strings.Cut(names, ",")
	parsedFlag(cmd, target, config.OneOf(choices[name]...), names, choices[name][0], usage+": "+strings.Join(choices[name], ", "))
}

func boolFlag(cmd *cli.Command, names, usage string) *bool {
	all := strings.Split(names, ",")
	flag := &cli.BoolFlag{Name: all[0], Aliases: all[1:], Usage: usage, Destination: new(bool), DisableDefaultText: true}
	cmd.Flags = append(cmd.Flags, flag)
	return flag.Destination
}

// findFlag returns nil if the command has none of this name.
func findFlag(cmd *cli.Command, name string) cli.DocGenerationFlag {
	if i := slices.IndexFunc(cmd.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) }); i >= 0 {
		return cmd.Flags[i].(cli.DocGenerationFlag)
	}
	return nil
}

func flagNames(cmd *cli.Command) []string {
	names := []string{"help"}
	for _, flag := range cmd.Flags {
		names = append(names, flag.Names()[0])
	}
	return names
}

func usageError(c *cli.Context, err error, inCommand bool) error {
	// Package flag has no other way to tell.
	if name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); unknown {
		err = fmt.Errorf("unknown flag %q%s", name, config.Hint(name, flagNames(c.Command), "is --%s"))
	}
	if !inCommand {
		return fmt.Errorf("%w; see cri-ledger --help", err)
	}
	return fmt.Errorf("%w; see %s --help", err, c.Command.HelpName)
}

func noArgs(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unexpected argument %q; see %s --help", c.Args().First(), c.Command.HelpName)
	}
	return nil
}

const podHelp = "POD is a UID, a prefix of one, NAMESPACE/NAME or NAME."

func onePod(c *cli.Context) error {
	if c.NArg() != 1 || c.Args().First() == "" {
		return fmt.Errorf("%s takes one POD. %s", c.Command.Name, podHelp)
	}
	return nil
}

// examples ends a description.
func examples(lines ...string) string { return "\n\nExamples:\n  " + strings.Join(lines, "\n  ") }
