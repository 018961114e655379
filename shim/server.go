// Package shim is the proxy: a gRPC server that forwards every call to the
// runtime, takes those that change something through the driver, and adds tombstones
// to lists and statuses. It holds no rule.
package shim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/driver"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/logtail"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/internal/reconcile"
	"github.com/cri-ledger/cri-ledger/internal/report"
	"github.com/cri-ledger/cri-ledger/internal/service"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/state"
)

// Server implements [service.Server].
type Server struct {
	cfg        service.Setup
	log        *zap.Logger
	ledger     *store.Ledger
	observer   *observe.Observer
	driver     *driver.Driver
	reconciler *reconcile.Reconciler
	calls      *calls.Monitor
	tails      *logtail.Keeper
	metrics    *metrics

	listener net.Listener
	peers    peerCredentials
	routes   map[string]*route
	// conn is the shared connection to the runtime, and runtimePath is for the calls that get one of their own.
	conn        *grpc.ClientConn
	runtimePath string

	lossMu sync.Mutex
	losses state.Losses

	life    inflight.Entry
	serving context.Context // ends when shutdown begins
	// retiring is closed by Retire, and released once another Server can take over, with the sockets in left.
	retiring, released chan struct{}
	left               []*os.File
}

// New checks the configuration, opens the ledger and binds the socket.
func New(cfg service.Setup) (_ *Server, err error) {
	listenPath, runtimePath, err := endpoints(cfg)
	if err != nil {
		return nil, err
	}
	listener := cfg.Listener
	if listener == nil {
		if listener, err = listen(listenPath); err != nil {
			return nil, err
		}
	}
	journal := inflight.Beside(listenPath)
	follows := journal.Used()
	life, _ := journal.Begin(inflight.Trace{Trace: state.Trace{Verb: state.Serve, Began: inflight.Now()}}) // the first call reports a failure
	defer func() {
		if err != nil {
			life.End()
			_ = listener.Close() // err says what matters
		}
	}()
	// A link from the runtime's path to ours shows only now that ours exists.
	if err := distinct(listenPath, runtimePath); err != nil {
		return nil, err
	}
	ledger, err := openLedger(cfg)
	if err != nil {
		return nil, err
	}
	conn, err := cri.Dial(runtimePath)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("runtime endpoint %s: %w", runtimePath, err), ledger.Close())
	}
	s := assemble(cfg, ledger, conn, journal)
	s.conn, s.runtimePath, s.listener, s.life = conn, runtimePath, listener, life
	if follows {
		s.lost(state.Trace{Verb: state.Serve})
	}
	return s, nil
}

func openLedger(cfg service.Setup) (*store.Ledger, error) {
	if cfg.ForwardOnly {
		return store.None(), nil
	}
	machine, _ := os.ReadFile("/etc/machine-id") // a node without one cannot be told from its clone
	return store.Open(cfg.StateDir, string(bytes.TrimSpace(machine)), cfg.Policy(), cfg.Log)
}

// assemble wires the parts together, and touches nothing outside the process.
func assemble(cfg service.Setup, ledger *store.Ledger, runtime grpc.ClientConnInterface, journal inflight.Journal) *Server {
	s := &Server{cfg: cfg, log: cfg.Log, ledger: ledger, retiring: make(chan struct{}), released: make(chan struct{})}
	s.tails = logtail.New(logtail.Settings{
		StateDir: cfg.StateDir, Size: int64(cfg.KeepLogs), Total: int64(cfg.KeepLogsTotal), Retention: cfg.Retention, Log: s.log,
		Pods: ledger.Pods, MayBeArchived: ledger.MayHaveArchived,
	})
	s.observer = observe.New(cfg.Config, ledger, cri.Runtime{Conn: runtime}, report.New(s.log, s.mode(), s.tails))
	s.calls = &calls.Monitor{Table: inflight.NewTable(journal, cfg.Store), Find: ledger.Record, Pod: ledger.Pod, Step: s.observer.Step, Log: s.log}
	logUntraced := &rate.Sometimes{Interval: time.Minute}
	s.calls.Table.Untraced = func(err error) {
		logUntraced.Do(func() { s.log.Error("calls leave no trace, so a crash would cut them short", zap.Error(err)) })
	}
	s.driver = &driver.Driver{Observer: s.observer, Calls: s.calls}
	s.reconciler = reconcile.New(cfg.Config, s.driver)
	s.peers = peerCredentials{insecure.NewCredentials(), kubelet.Identify, s.keep}
	s.metrics = newMetrics(s)
	s.routes = s.newRoutes()
	return s
}

func (s *Server) mode() string {
	if s.cfg.ForwardOnly {
		return config.Forward
	}
	return s.cfg.Mode
}
