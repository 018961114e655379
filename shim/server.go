// Package shim is the proxy: a gRPC server that forwards every call to the
// runtime, tells the ledger what passes, and carries out what the ledger
// answers. It does the I/O. The rules are in package state.
package shim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/admin"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// drainWait is how long calls in flight may take to finish at shutdown.
const drainWait = 10 * time.Second

// Config holds the settings of `cri-ledger serve`.
type Config struct {
	Listen, RuntimeEndpoint, StateDir string
	KubeletRoot, Kubeconfig, NodeName string
	MetricsAddress, Version           string
	Observe, KeepTerminatedPodVolumes bool
	ReclaimGrace, Retention           time.Duration
	Log                               *zap.Logger
	// Listener, from socket activation, takes the place of Listen.
	Listener net.Listener
	// CgroupRoot is where the hierarchies are mounted: /sys/fs/cgroup if empty.
	CgroupRoot string
}

// Server is the proxy.
type Server struct {
	cfg      Config
	log      *zap.Logger
	ledger   *state.Ledger
	runtime  cri.Runtime
	listener net.Listener
	peers    peerCredentials
	routes   map[string]*route
	metrics  *metrics

	api     *kubelet.APIServer // nil without a kubeconfig
	podsAPI *kubelet.PodsAPI
	cgroups func() (*cgroups.Tree, error)

	traits                  atomic.Pointer[cri.Traits]
	runtimeFault, rootFault fault
	// When a client last got a whole list of each kind, and the kubelet of either.
	sandboxesListed, containersListed, kubeletSeen atomic.Pointer[time.Time]

	reclaimDue   chan struct{}
	draining     chan struct{}
	logUntracked rate.Sometimes
	rootWarned   atomic.Bool
}

// New checks the configuration, opens the ledger and binds the sockets.
func New(cfg Config) (_ *Server, err error) {
	listenPath, runtimePath, err := endpoints(cfg)
	if err != nil {
		return nil, err
	}
	s := &Server{
		cfg: cfg, log: cfg.Log,
		peers: peerCredentials{insecure.NewCredentials(), kubelet.Identify},
		cgroups: sync.OnceValues(func() (*cgroups.Tree, error) {
			return cgroups.Open(cmp.Or(cfg.CgroupRoot, "/sys/fs/cgroup"))
		}),
		reclaimDue:   make(chan struct{}, 1),
		draining:     make(chan struct{}),
		logUntracked: rate.Sometimes{Interval: time.Minute},
	}
	defer func() {
		if err != nil {
			_ = s.close() // err says what matters
		}
	}()
	machine, _ := os.ReadFile("/etc/machine-id") // a node without one cannot be told from its clone
	if s.ledger, err = state.Open(cfg.StateDir, string(bytes.TrimSpace(machine)), s.log); err != nil {
		return nil, err
	}
	if s.listener = cfg.Listener; s.listener == nil {
		if s.listener, err = listen(listenPath); err != nil {
			return nil, err
		}
	}
	// A link from the runtime's path to ours shows only now that ours exists.
	if err := distinct(s.listener.Addr().String(), runtimePath); err != nil {
		return nil, err
	}
	if s.runtime.Conn, err = cri.Dial(runtimePath); err != nil {
		return nil, fmt.Errorf("runtime endpoint %s: %w", runtimePath, err)
	}
	s.runtimeFault.set(errNotAsked)
	s.podsAPI = kubelet.NewPodsAPI(cfg.KubeletRoot, s.log, s.sourceChanged, s.kubeletDeleted)
	if cfg.Kubeconfig != "" {
		s.api = kubelet.NewAPIServer(cfg.Kubeconfig, cfg.NodeName, s.log, s.sourceChanged)
	}
	if s.metrics, err = newMetrics(s); err != nil {
		return nil, err
	}
	s.routes = s.newRoutes()
	return s, nil
}

// Run serves until ctx ends, lets calls in flight finish, and closes the ledger.
func (s *Server) Run(ctx context.Context) error {
	// Directories may have gone or been made anew while the proxy was down.
	for _, p := range s.ledger.Pods() {
		s.survey(p.UID, func(*state.Pod) {})
	}

	server := grpc.NewServer(append(cri.ServerOptions(s.handle), grpc.Creds(s.peers))...)
	adminpb.RegisterAdminServer(server, admin.New(s.ledger, s))
	s.log.Info("serving", zap.Stringer("listen", s.listener.Addr()), zap.String("runtime", s.cfg.RuntimeEndpoint),
		zap.String("mode", s.mode()), zap.String("version", s.cfg.Version), zap.Int("pods", len(s.ledger.Pods())))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	loops := []func(context.Context){s.relistLoop, s.eventLoop, s.upkeepLoop, s.reclaimLoop, s.podsAPI.Run, s.metrics.serve}
	if s.api != nil {
		loops = append(loops, s.api.Run)
	}
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(s.listener) }()

	var err error
	select {
	case err = <-served:
	case <-ctx.Done():
	}
	stop()
	close(s.draining)
	cut := time.AfterFunc(drainWait, server.Stop)
	defer cut.Stop()
	server.GracefulStop()
	running.Wait()
	return errors.Join(err, s.close())
}

func (s *Server) close() error {
	if s.listener != nil {
		_ = s.listener.Close() // the server may have closed it
	}
	if s.runtime.Conn != nil {
		_ = s.runtime.Conn.Close() // fails only if it is closed
	}
	if s.ledger != nil {
		return s.ledger.Close()
	}
	return nil
}

func (s *Server) mode() string {
	if s.cfg.Observe {
		return "observe"
	}
	return "enforce"
}

// fault holds the last result of something that is checked again and again.
type fault struct{ err atomic.Pointer[error] }

func (f *fault) get() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (f *fault) set(err error) { f.err.Store(&err) }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
