// Command cri-ledger is a CRI proxy that keeps finished pods finished, and the
// tool that operates it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/status"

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
	notice(stderr, "%s", status.Convert(err).Message()) // the admin API words its errors for the operator
	if errors.Is(err, errTimeout) {
		return 124 // as timeout(1)
	}
	return 1
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	app := newApp()
	app.Writer, app.ErrWriter = stdout, stderr
	return app.RunContext(ctx, readLine(app, args).inOrder())
}

func newApp() *cli.App {
	app := &cli.App{
		Name:      "cri-ledger",
		HelpName:  "cri-ledger",
		Usage:     "a CRI proxy that keeps finished pods finished, and gives back what they held",
		UsageText: "cri-ledger COMMAND [options]",
		Description: "Start with doctor, which changes nothing." +
			examples("cri-ledger doctor", "cri-ledger enable --dry-run", "cri-ledger pods --help"),
		Commands: []*cli.Command{
			serveCommand(), doctorCommand(), enableCommand(), disableCommand(),
			podsCommand(), inspectCommand(), logsCommand(), callsCommand(), incidentsCommand(), waitCommand(), forgetCommand(), sealCommand(),
			versionCommand(), completionCommand(), {Name: "help", ArgsUsage: "[COMMAND]", Hidden: true, Action: help},
			completeCommand(), removableCommand(), reloadCommand(), holdCommand(), daemonSetCommand(), readyCommand(),
		},
		Action:       help,
		OnUsageError: usageError,
		HideHelp:     true,
		// Errors go back to main, which alone prints them and exits.
		ExitErrHandler: func(*cli.Context, error) {},
	}
	for _, cmd := range app.Commands {
		if cmd.HideHelp = true; cmd.OnUsageError == nil { // or a pod could not be named help
			cmd.OnUsageError = usageError
		}
	}
	return app
}

func help(c *cli.Context) error {
	name := c.Args().First()
	if name == "" {
		return cli.ShowAppHelp(c)
	}
	if cmd := c.App.Command(name); cmd != nil {
		cli.HelpPrinter(c.App.Writer, cli.CommandHelpTemplate, cmd)
		return nil
	}
	return fmt.Errorf("unknown command %q%s", name, cmp.Or(config.Hint(name, commandNames(c.App), "is %q"), "; see cri-ledger --help"))
}

func commandNames(app *cli.App) (names []string) {
	for _, cmd := range app.VisibleCommands() {
		names = append(names, cmd.Name)
	}
	return names
}
