package main

import (
	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

// version is stamped with -ldflags "-X main.version=...".
var version string

func buildVersion() string { return cmdline.Version(version) }

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print this program's version",
		Description: "The running proxy may be older than this program: doctor shows its version." +
			cmdline.Examples("cri-ledger version"),
		Before: cmdline.NoArgs,
		Action: func(c *cli.Context) error {
			return output.WriteLine(c.App.Writer, "cri-ledger version %s", buildVersion())
		},
	}
}
