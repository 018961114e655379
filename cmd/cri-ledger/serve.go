package main

import (
	"io"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/output"
	"github.com/cri-ledger/cri-ledger/internal/service"
	"github.com/cri-ledger/cri-ledger/shim"
)

func serveCommand() *cli.Command {
	cmd := &cli.Command{
		Name:  "serve",
		Usage: "run the proxy",
		Description: `Each flag is also a key of the config file, and a variable such as
CRI_LEDGER_STATE_DIR. A flag wins over a variable, and a variable over the file.
An ENDPOINT is unix://PATH or a bare path.` +
			cmdline.Examples("cri-ledger serve --mode observe",
				"cri-ledger serve --kubeconfig /etc/kubernetes/kubelet.conf --metrics-address 127.0.0.1:9464"),
	}
	given := settingFlags(cmd)
	cmd.Action = func(c *cli.Context) error { return serve(c, given, cmdline.NoArgs(c)) }
	cmd.OnUsageError = func(c *cli.Context, err error, _ bool) error {
		return serve(c, given, cmdline.UsageError(c, err, true))
	}
	return cmd
}

// serve goes on after a bad command line too, as under socket activation that must not stop the node.
func serve(c *cli.Context, given config.Given, badArgs error) error {
	level := zap.NewAtomicLevel()
	return service.Run(c.Context, service.Options{
		Flags: given, BadArgs: badArgs, Version: buildVersion(), Log: newLogger(c.App.ErrWriter, level), Level: level,
		NewServer: func(setup service.Setup) (service.Server, error) { return shim.New(setup) },
	})
}

// newLogger logs JSON lines. Unlike zap's presets it samples nothing and adds no stack traces.
func newLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	encoder := zap.NewProductionEncoderConfig()
	encoder.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder.EncodeDuration = zapcore.StringDurationEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoder), zapcore.Lock(zapcore.AddSync(output.Escaper{W: w})), level))
}

// holdCommand is what a stopping proxy leaves behind.
func holdCommand() *cli.Command {
	return &cli.Command{
		Name: "__hold", ArgsUsage: "SOCKET", Hidden: true,
		Action: func(c *cli.Context) error { return service.Hold(c.Context, c.Args().First()) },
	}
}
