// Command cri-ledger is a CRI proxy that keeps finished pods finished, and the
// tool that operates it.
package main

import (
	"os"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
)

func main() {
	// A relayed call passes through five goroutines. On one processor each
	// hand-off is a jump, where on several it wakes a thread. One is plenty.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	execOnNode(os.Args[1:])
	cmdline.Main(newApp())
}

func newApp() *cli.App {
	return cmdline.NewApp(&cli.App{
		Name:      "cri-ledger",
		Usage:     "a CRI proxy that keeps finished pods finished, and gives back what they held",
		UsageText: "cri-ledger COMMAND [options]",
		Description: "Start with doctor, which changes nothing." +
			cmdline.Examples("cri-ledger doctor", "cri-ledger enable --dry-run", "cri-ledger pods --help"),
		Commands: []*cli.Command{
			serveCommand(), doctorCommand(), enableCommand(), disableCommand(),
			podsCommand(), inspectCommand(), logsCommand(), callsCommand(), incidentsCommand(), waitCommand(), forgetCommand(), sealCommand(),
			versionCommand(), completionCommand(),
			completeCommand(), removableCommand(), reloadCommand(), holdCommand(),
			pointCommand(), daemonSetCommand(), readyCommand(), untaintCommand(),
		},
	})
}
