package main

import (
	"io"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/cri-ledger/cri-ledger/internal/service"
)

func serveCommand() *cobra.Command {
	cmd := withSettings(&cobra.Command{
		Use:   "serve",
		Short: "run the proxy",
		Long: `Each flag is also a key of the config file, and a variable such as
CRI_LEDGER_STATE_DIR. A flag wins over a variable, and a variable over the file.
An ENDPOINT is unix://PATH or a bare path.`,
		Example: examples("cri-ledger serve --mode observe",
			"cri-ledger serve --kubeconfig /etc/kubernetes/kubelet.conf --metrics-address 127.0.0.1:9464"),
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error { return serve(cmd, noArgs(cmd, args)) },
	})
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return serve(cmd, flagError(cmd, err)) })
	return cmd
}

// serve goes on after a bad command line too, as under socket activation that must not stop the node.
func serve(cmd *cobra.Command, badArgs error) error {
	level := zap.NewAtomicLevel()
	return service.Run(cmd.Context(), service.Options{
		Flags: cmd.Flags(), BadArgs: badArgs, Version: buildVersion(), Log: newLogger(cmd.ErrOrStderr(), level), Level: level,
	})
}

// newLogger logs JSON lines. Unlike zap's presets it samples nothing and adds no stack traces.
func newLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	encoder := zap.NewProductionEncoderConfig()
	encoder.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder.EncodeDuration = zapcore.StringDurationEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoder), zapcore.Lock(zapcore.AddSync(escaper{w})), level))
}

// holdCommand is what a stopping proxy leaves behind.
func holdCommand() *cobra.Command {
	return &cobra.Command{
		Use: "__hold SOCKET", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return service.Hold(cmd.Context(), args[0]) },
	}
}
