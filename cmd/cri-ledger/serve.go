package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/shim"
)

func serveCommand() *cobra.Command {
	return withSettings(&cobra.Command{
		Use:   "serve",
		Short: "run the proxy",
		Long: `Each flag is also a key of the config file, and a variable such as
CRI_LEDGER_STATE_DIR. A flag wins over a variable, and a variable over the file.
An ENDPOINT is unix://PATH or a bare path.`,
		Example: examples("cri-ledger serve --mode observe",
			"cri-ledger serve --kubeconfig /etc/kubernetes/kubelet.conf --metrics-address 127.0.0.1:9464"),
		Args: noArgs,
	}, serve)
}

func serve(cmd *cobra.Command, cfg config.Config) error {
	runtime, err := cfg.FindRuntime(config.UsualSockets)
	if err != nil {
		return err
	}
	log := newLogger(cmd.ErrOrStderr(), cfg.LogLevel)

	listener, err := activatedListener()
	if err != nil {
		return err
	}
	if listener != nil && listener.Addr().String() != cfg.Listen {
		log.Warn("systemd's socket is used in place of the listen setting, where other commands look for the proxy",
			zap.Stringer("socket", listener.Addr()), zap.String("listen", cfg.Listen))
		cfg.Listen = listener.Addr().String()
	}

	server, err := shim.New(shim.Config{
		Listen:                   cfg.Listen,
		Listener:                 listener,
		RuntimeEndpoint:          runtime,
		StateDir:                 cfg.StateDir,
		KubeletRoot:              cfg.KubeletRoot,
		Kubeconfig:               cfg.Kubeconfig,
		NodeName:                 cfg.NodeName,
		MetricsAddress:           cfg.MetricsAddress,
		Observe:                  cfg.Mode == config.Observe,
		KeepTerminatedPodVolumes: cfg.KeepTerminatedPodVolumes,
		ReclaimGrace:             cfg.ReclaimGrace,
		Retention:                cfg.Retention,
		Version:                  buildVersion(),
		Log:                      log,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	go notifySystemd(ctx, cfg.Listen, log)
	return server.Run(ctx)
}

// newLogger logs JSON lines. Unlike zap's presets it samples nothing and adds no stack traces.
func newLogger(w io.Writer, level zapcore.Level) *zap.Logger {
	encoder := zap.NewProductionEncoderConfig()
	encoder.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder.EncodeDuration = zapcore.StringDurationEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoder), zapcore.Lock(zapcore.AddSync(escaper{w})), level))
}
