// Package cmdline has what the command lines of cri-ledger and kubectl-ledger share: flags, help and exit codes.
package cmdline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/output"
	"github.com/cri-ledger/cri-ledger/internal/values"
)

// These errors, wrapped or not, have exit codes of their own, but for the first.
var (
	ErrInterrupted = errors.New("interrupted")
	ErrTimeout     = errors.New("timed out")
	ErrPartial     = errors.New("the answer is partial")
)

// The exit codes. The one for a timeout is that of timeout(1).
const (
	ExitError   = 1
	ExitPartial = 3
	ExitTimeout = 124
)

// Main runs the app with the process's arguments, and exits.
func Main(app *cli.App) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(Run(ctx, app, os.Args[1:], os.Stdout, os.Stderr))
}

// Run runs one command, prints its error if it has one, and returns the exit code.
func Run(ctx context.Context, app *cli.App, args []string, stdout, stderr io.Writer) int {
	app.Writer, app.ErrWriter = stdout, stderr
	err := app.RunContext(ctx, ReadLine(app, args).inOrder())
	if err == nil {
		return 0
	}
	output.Notice(stderr, "%s", status.Convert(err).Message()) // the admin API words its errors for the operator
	switch {
	case errors.Is(err, ErrTimeout):
		return ExitTimeout
	case errors.Is(err, ErrPartial):
		return ExitPartial
	}
	return ExitError
}

// NewApp completes an app that has its name, description and commands.
func NewApp(app *cli.App) *cli.App {
	app.HelpName, app.Action, app.OnUsageError, app.HideHelp = app.Name, help, UsageError, true
	app.ExitErrHandler = func(*cli.Context, error) {} // Run alone prints errors
	app.Commands = append(app.Commands, &cli.Command{Name: "help", ArgsUsage: "[COMMAND]", Hidden: true, Action: help})
	for _, cmd := range app.Commands {
		if cmd.HideHelp = true; cmd.OnUsageError == nil { // or a pod could not be named help
			cmd.OnUsageError = UsageError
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
	return fmt.Errorf("unknown command %q%s", name, cmp.Or(values.Hint(name, CommandNames(c.App), "is %q"), "; see "+c.App.Name+" --help"))
}

// CommandNames leaves out the hidden ones.
func CommandNames(app *cli.App) (names []string) {
	for _, cmd := range app.VisibleCommands() {
		names = append(names, cmd.Name)
	}
	return names
}

// Version returns the version that was stamped at the build, or else the module's.
func Version(stamped string) string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
