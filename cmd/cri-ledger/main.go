// Command cri-ledger is a CRI proxy that keeps finished pods finished, and the
// tool that operates it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
)

var (
	errTimeout     = errors.New("timed out")
	errInterrupted = errors.New("interrupted")
)

func main() {
	// A relayed call passes through five goroutines. On one processor each
	// hand-off is a jump, where on several it wakes a thread. One is plenty.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(finish(run(ctx, os.Args[1:], os.Stdout, os.Stderr), os.Stderr))
}

// finish prints the error, if any, and returns the exit code.
func finish(err error, stderr io.Writer) int {
	if err == nil {
		return 0
	}
	notice(stderr, "%s", err)
	if errors.Is(err, errTimeout) {
		return 124 // as timeout(1)
	}
	return 1
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	app := newApp()
	app.Writer, app.ErrWriter = stdout, stderr
	return app.RunContext(ctx, append([]string{app.Name}, arrange(app, args)...))
}

func newApp() *cli.App {
	app := &cli.App{
		Name:      "cri-ledger",
		HelpName:  "cri-ledger",
		Usage:     "a CRI proxy that keeps finished pods finished, and gives back what they held",
		UsageText: "cri-ledger COMMAND [options]",
		Version:   buildVersion(),
		Description: describe("Start with doctor, which changes nothing.",
			"cri-ledger doctor",
			"cri-ledger pods --help"),
		Commands: []*cli.Command{
			serveCommand(), doctorCommand(), podsCommand(), inspectCommand(), waitCommand(), forgetCommand(),
			sealCommand(), versionCommand(), completionCommand(), completeCommand(), removableCommand(),
		},
		OnUsageError: usageError,
		// Errors go back to main, which alone prints them and exits.
		ExitErrHandler: func(*cli.Context, error) {},
		Action: func(c *cli.Context) error {
			if !c.Args().Present() {
				return cli.ShowAppHelp(c)
			}
			name := c.Args().First()
			return fmt.Errorf("unknown command %q; the nearest is %q", name, config.Nearest(name, commandNames(c.App)))
		},
	}
	for _, command := range app.Commands {
		command.OnUsageError = usageError
		command.HideHelpCommand = true // a pod may be named "help"
	}
	return app
}
