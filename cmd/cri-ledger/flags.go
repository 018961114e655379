package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
)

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
		cmd.Flags = append(cmd.Flags, cmdline.BareFlag{GenericFlag: flag})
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
