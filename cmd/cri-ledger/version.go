package main

import (
	"runtime/debug"

	"github.com/urfave/cli/v2"
)

// version is stamped with -ldflags "-X main.version=...".
var version string

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print this program's version",
		Description: "The running proxy may be older than this program: doctor shows its version." +
			examples("cri-ledger version"),
		Before: noArgs,
		Action: func(c *cli.Context) error {
			return writeLine(c.App.Writer, "cri-ledger version %s", buildVersion())
		},
	}
}
