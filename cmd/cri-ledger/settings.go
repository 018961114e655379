package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
)

func configFlag() cli.Flag {
	return &cli.StringFlag{Name: "config", Usage: "read settings from `FILE`", DefaultText: config.DefaultFile}
}

// settingFlags returns a flag for each setting. The config package applies the
// defaults and the environment, so that precedence is decided in one place.
func settingFlags() []cli.Flag {
	flags := []cli.Flag{configFlag()}
	for _, s := range config.Settings {
		if s.Kind == config.Switch {
			flags = append(flags, &cli.BoolFlag{Name: s.Key, Usage: s.Usage, DisableDefaultText: true})
		} else {
			flags = append(flags, &cli.StringFlag{Name: s.Key, Usage: s.Usage, DefaultText: s.Default})
		}
	}
	return flags
}

func loadConfig(c *cli.Context) (config.Config, error) {
	given := map[string]string{}
	for _, name := range c.LocalFlagNames() {
		given[name] = fmt.Sprint(c.Value(name))
	}
	return config.Load(given)
}
