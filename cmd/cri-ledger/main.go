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

	"github.com/spf13/cobra"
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
	root := rootCommand()
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetArgs(withTwoDashes(root, args))
	return root.ExecuteContext(ctx)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "cri-ledger",
		Long:    "A CRI proxy that keeps finished pods finished, and gives back what they held.\nStart with doctor, which changes nothing.",
		Example: examples("cri-ledger doctor", "cri-ledger enable --dry-run", "cri-ledger pods --help"),
		Version: buildVersion(),
		Args:    cobra.ArbitraryArgs,
		RunE:    help,
		// Errors go back to main, which alone prints them and exits.
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), doctorCommand(), enableCommand(), disableCommand(),
		podsCommand(), inspectCommand(), logsCommand(), callsCommand(), incidentsCommand(), waitCommand(), forgetCommand(), sealCommand(),
		versionCommand(), completionCommand(), removableCommand(), reloadCommand(), holdCommand(), daemonSetCommand(), readyCommand())
	root.SetHelpCommand(&cobra.Command{Use: "help [COMMAND]", Short: "show a command's help", RunE: help})
	root.SetFlagErrorFunc(flagError)
	return root
}

// help fails for a command that does not exist, where cobra's own would succeed.
func help(cmd *cobra.Command, args []string) error {
	topic, rest, _ := cmd.Root().Find(args)
	if !topic.HasParent() && len(rest) > 0 {
		return fmt.Errorf("unknown command %q%s", rest[0], cmp.Or(config.Hint(rest[0], commandNames(topic), "is %q"), "; see cri-ledger --help"))
	}
	return topic.Help()
}

func commandNames(root *cobra.Command) (names []string) {
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
		}
	}
	return names
}
