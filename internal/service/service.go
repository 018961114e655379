// Package service runs the proxy as a service of the node. Under socket activation
// it hands over at a reload, keeps the kubelet and the runtime from seeing a crash, and fails open.
package service

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Options is what the command line gives.
type Options struct {
	Flags config.Given
	// BadArgs says why Flags could not be parsed to the end.
	BadArgs error
	Version string
	Log     *zap.Logger
	// Level is Log's, and follows the settings.
	Level     zap.AtomicLevel
	NewServer func(Setup) (Server, error)
}

// service is one process. Its servers follow one another, and each lives until its last call ends.
type service struct {
	Options
	passed

	ctx     context.Context // ends at shutdown
	stop    func()
	failure atomic.Pointer[error]
	servers sync.WaitGroup

	// turn is held by whoever replaces the server, for however long the disk takes. mu is held to swap it, and guards passed.sockets.
	turn     chan struct{}
	mu       sync.Mutex
	server   Server // nil between two
	settings atomic.Pointer[settings]
	degraded atomic.Pointer[string]

	// inCharge ends at shutdown, or once a successor has taken over.
	inCharge context.Context
	resign   func()
	recovery
}

// settings is how a server runs.
type settings struct {
	config.Config

	forwardOnly bool
}

// Run serves until ctx ends, or until a successor has taken over and the last call has ended.
func Run(ctx context.Context, options Options) error {
	passed, err := receive()
	if err != nil {
		return err
	}
	return run(ctx, options, passed)
}

func run(ctx context.Context, options Options, passed passed) (err error) {
	s := &service{Options: options, passed: passed, turn: make(chan struct{}, 1)}
	s.ctx, s.stop = context.WithCancel(ctx)
	defer s.stop()
	s.inCharge, s.resign = context.WithCancel(s.ctx)
	defer s.resign()
	s.degraded.Store(new(""))
	switch {
	case s.predecessor != nil:
		err = s.takeOver()
	case s.socket != nil:
		s.startOpen()
	default:
		var cfg config.Config
		if cfg, err = s.load(); err == nil {
			err = s.replace(settings{Config: cfg})
		}
	}
	if err != nil {
		return err
	}
	if s.socket != nil {
		go s.recoverLoop()
	}
	s.notifyLoop()
	s.mu.Lock() // for good, so that no server begins after this
	if s.servers.Wait(); s.server != nil {
		s.sockets = s.server.Sockets()
	}
	s.leaveToHolder()
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (s *service) fail(err error) {
	s.failure.CompareAndSwap(nil, &err)
	s.stop()
}

// load returns the present settings. Along with an error it returns all that it could read.
func (s *service) load() (config.Config, error) {
	cfg, err := config.Load(s.Flags)
	if err = cmp.Or(s.BadArgs, err); err != nil && s.socket == nil {
		return cfg, err
	}
	runtime, notFound := cfg.FindRuntime(config.UsualSockets)
	cfg.RuntimeEndpoint = runtime
	return cfg, cmp.Or(err, notFound)
}

// replace puts a new server in the place of the present one, unless that runs with these settings.
func (s *service) replace(with settings) (err error) {
	now := s.settings.Load()
	if now != nil && *now == with {
		return nil
	}
	if now != nil && !now.forwardOnly { // it has the ledger
		if err := s.retire(); err != nil {
			return err
		}
	}
	server, err := s.build(with)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.swap(server, with)
	}
	return err
}

func (s *service) build(with settings) (_ Server, err error) {
	setup := Setup{Config: with.Config, ForwardOnly: with.forwardOnly, Version: s.Version, Log: s.Log, Process: s}
	if s.socket != nil {
		if setup.Listener, err = net.FileListener(s.socket); err != nil {
			return nil, err
		}
		if setup.Listen = s.socketPath; os.Getenv("NOTIFY_SOCKET") != "" {
			setup.Store = s.store
		}
	}
	return s.NewServer(setup)
}

// swap retires a server that only forwards, and starts the next. mu is held.
func (s *service) swap(server Server, with settings) {
	if s.server != nil {
		_ = s.server.Retire() // it has no ledger to lose
		s.sockets = s.server.Sockets()
	}
	if s.Level.SetLevel(with.LogLevel); s.socket != nil && s.socketPath != with.Listen {
		s.Log.Warn("systemd's socket is used in place of the listen setting, where other commands look for the proxy",
			zap.String("socket", s.socketPath), zap.String("listen", with.Listen))
	}
	s.server = server
	s.settings.Store(&with)
	sockets := append(s.sockets, inflight.Collect(inflight.Beside(s.socketPath))...) //nolint:gocritic // they move
	s.sockets = nil
	s.servers.Go(func() {
		err := server.Run(s.ctx, sockets)
		if err != nil && s.settings.Load() == &with {
			s.fail(err)
		} else if err != nil {
			s.Log.Warn("a retired server ended badly", zap.Error(err))
		}
	})
}

func (s *service) retire() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		if err := s.server.Retire(); err != nil {
			return err
		}
		s.sockets = s.server.Sockets()
	}
	s.server = nil
	s.settings.Store(nil)
	return nil
}

// Describe implements Process.
func (s *service) Describe(status *adminpb.StatusResponse) {
	status.Degraded, status.Settings = *s.degraded.Load(), map[string]string{}
	if now := s.settings.Load(); now != nil {
		status.Settings = now.Settings()
	}
	file, _ := config.File(s.Flags)
	status.Settings["config"], _ = filepath.Abs(file) // fails only with no working directory
	for key, value := range status.GetSettings() {
		status.Settings[key] = strings.ToValidUTF8(value, "\uFFFD")
		if from, _ := config.Override(s.Flags, key); from != "" {
			status.Overridden = append(status.Overridden, key)
		}
	}
}
