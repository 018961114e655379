// Command kubectl-ledger is a kubectl plugin. It runs cri-ledger's commands in
// the DaemonSet's pods, through the API server, and joins their answers.
package main

import (
	"github.com/go-logr/logr"
	"github.com/urfave/cli/v2"
	"k8s.io/klog/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

// version is stamped with -ldflags "-X main.version=...".
var version string

func main() {
	klog.SetLogger(logr.Discard()) // each failure is reported with its node
	cmdline.Main(newApp())
}

func newApp() *cli.App {
	return cmdline.NewApp(&cli.App{
		Name:      "kubectl ledger",
		Usage:     "ask cri-ledger on every node",
		UsageText: "kubectl ledger COMMAND [options]",
		Description: `Each command runs in the pods of cri-ledger's DaemonSet. A node that does not
answer is named, and the exit code is then 3. Lists cover all namespaces.
kubectl's flags for the connection work too, such as --context and --as.` +
			cmdline.Examples("kubectl ledger incidents --since 12h", "kubectl ledger inspect batch/backup", "kubectl ledger doctor -l pool=batch"),
		Commands: []*cli.Command{
			incidentsCommand(), podsCommand(), inspectCommand(), logsCommand(), callsCommand(), doctorCommand(), waitCommand(), versionCommand(),
		},
	})
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:        "version",
		Usage:       "print this plugin's version",
		Description: "doctor -o wide shows that of each proxy." + cmdline.Examples("kubectl ledger version"),
		Before:      cmdline.NoArgs,
		Action: func(c *cli.Context) error {
			return output.WriteLine(c.App.Writer, "kubectl-ledger version %s", cmdline.Version(version))
		},
	}
}
