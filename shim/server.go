// Package shim is the proxy: a gRPC server that forwards every call to the
// runtime, tells package state what passes, and carries out what that answers.
// It holds no rule.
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
	"github.com/cri-ledger/cri-ledger/internal/reclaim"
	"github.com/cri-ledger/cri-ledger/internal/store"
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
	cfg       Config
	log       *zap.Logger
	ledger    *store.Ledger
	conn      *grpc.ClientConn
	runtime   cri.Runtime
	listener  net.Listener
	peers     peerCredentials
	routes    map[string]*route
	metrics   *metrics
	reclaimer *reclaim.Reclaimer
	serving   context.Context // ends when shutdown begins

	api     *kubelet.APIServer // nil without a kubeconfig
	podsAPI *kubelet.PodsAPI
	kubelet *kubelet.Finder
	cgroups func() (*cgroups.Tree, error)
	// look and search are lookAtNode and searchProcesses, but in a simulation.
	look   func() (_ observer, done func())
	search func(context.Context, *state.Pod, string) state.Processes

	lastCall                atomic.Uint64
	overdue, unplaced       sync.Map // sets of topics, and of unplacedCalls
	traits                  atomic.Pointer[cri.Traits]
	runtimeFault, rootFault fault
	// When a client last got a whole list of each kind, and the kubelet of either.
	listedAt    map[state.Kind]*atomic.Pointer[time.Time]
	kubeletSeen atomic.Pointer[time.Time]

	logUntracked, logSlow rate.Sometimes
	rootWarned            atomic.Bool
}

// New checks the configuration, opens the ledger and binds the sockets.
func New(cfg Config) (_ *Server, err error) {
	listenPath, runtimePath, err := endpoints(cfg)
	if err != nil {
		return nil, err
	}
	machine, _ := os.ReadFile("/etc/machine-id") // a node without one cannot be told from its clone
	ledger, err := store.Open(cfg.StateDir, string(bytes.TrimSpace(machine)), cfg.Log)
	if err != nil {
		return nil, err
	}
	conn, err := cri.Dial(runtimePath)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("runtime endpoint %s: %w", runtimePath, err), ledger.Close())
	}
	s := assemble(cfg, ledger, conn)
	if s.conn, s.listener = conn, cfg.Listener; s.listener == nil {
		s.listener, err = listen(listenPath)
	}
	if err == nil { // a link from the runtime's path to ours shows only now that ours exists
		err = distinct(s.listener.Addr().String(), runtimePath)
	}
	if err == nil {
		err = s.metrics.listen()
	}
	if err != nil {
		_ = s.close() // err says what matters
		return nil, err
	}
	return s, nil
}

// assemble wires the parts together, and touches nothing outside the process.
func assemble(cfg Config, ledger *store.Ledger, runtime grpc.ClientConnInterface) *Server {
	s := &Server{
		cfg: cfg, log: cfg.Log, ledger: ledger, runtime: cri.Runtime{Conn: runtime},
		peers:   peerCredentials{insecure.NewCredentials(), kubelet.Identify},
		kubelet: &kubelet.Finder{Root: cfg.KubeletRoot},
		cgroups: sync.OnceValues(func() (*cgroups.Tree, error) {
			return cgroups.Open(cmp.Or(cfg.CgroupRoot, "/sys/fs/cgroup"))
		}),
		listedAt:     map[state.Kind]*atomic.Pointer[time.Time]{state.Sandbox: {}, state.Container: {}},
		logUntracked: rate.Sometimes{Interval: time.Minute},
		logSlow:      rate.Sometimes{Interval: time.Minute},
	}
	s.look, s.search = s.lookAtNode, s.searchProcesses
	s.runtimeFault.set(errNotAsked)
	s.podsAPI = kubelet.NewPodsAPI(cfg.KubeletRoot, s.log, s.sourceChanged, func(uid string) { s.step(uid, state.Deleted{}) })
	if cfg.Kubeconfig != "" {
		s.api = kubelet.NewAPIServer(cfg.Kubeconfig, cfg.NodeName, s.log, s.sourceChanged)
	}
	s.metrics = newMetrics(s)
	s.routes = s.newRoutes()

	step := func(uid string, in state.Input) *state.Pod {
		p, _ := s.step(uid, in)
		return p
	}
	s.reclaimer = &reclaim.Reclaimer{
		Policy: state.Policy{Observe: cfg.Observe, KeepVolumes: cfg.KeepTerminatedPodVolumes, Grace: cfg.ReclaimGrace, Retention: cfg.Retention},
		Executors: map[state.Action]reclaim.Executor{
			state.StopSandboxes:   reclaim.Sandboxes(s.tearDown),
			state.RemoveRecords:   reclaim.Records(s.tearDown),
			state.RemoveRemnants:  reclaim.Remnants(s.runtime, s.knownTraits, s.log),
			state.TearDownVolumes: reclaim.Volumes(cfg.KubeletRoot, s.rootFault.get),
			state.RemoveCgroup:    reclaim.Cgroup(s.cgroups, ledger.Pods, step),
		},
		Step: step, Confirm: s.confirm, Log: s.log, Queue: reclaim.NewQueue(),
		Failed: func(action state.Action) { s.metrics.failures.WithLabelValues(string(action)).Inc() },
	}
	return s
}

// resume takes up the pods of the last run. Directories may have gone or been made anew since.
func (s *Server) resume() {
	s.refreshAll()
	for _, p := range s.ledger.Pods() {
		s.reclaimer.Add(p)
	}
}

// Run serves until ctx ends, lets calls in flight finish, and closes the ledger.
func (s *Server) Run(ctx context.Context) error {
	s.resume()
	server := grpc.NewServer(append(cri.ServerOptions(s.handle), grpc.Creds(s.peers))...)
	adminpb.RegisterAdminServer(server, admin.New(s.ledger, daemon{s}))
	s.log.Info("serving", zap.Stringer("listen", s.listener.Addr()), zap.String("runtime", s.cfg.RuntimeEndpoint),
		zap.String("mode", s.mode()), zap.String("version", s.cfg.Version), zap.Int("pods", len(s.ledger.Pods())))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.serving = ctx
	loops := []func(context.Context){s.relistLoop, s.eventLoop, s.upkeepLoop, s.reclaimer.Run, s.podsAPI.Run, s.metrics.serve}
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
	s.reclaimer.Queue.ShutDown()
	return errors.Join(s.conn.Close(), s.ledger.Close())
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

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
