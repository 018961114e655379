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
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/cni"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/logtail"
	"github.com/cri-ledger/cri-ledger/internal/reclaim"
	"github.com/cri-ledger/cri-ledger/internal/resume"
	"github.com/cri-ledger/cri-ledger/internal/store"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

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
	// CNICacheDir is libcni's folder. If it is empty no address is released.
	CNICacheDir string
	// CNIBinDirs has the network plugins. If it is empty the runtime is asked.
	CNIBinDirs []string
	// KeepLogs is how many bytes to keep of each ended container's log, and KeepLogsTotal of all.
	KeepLogs, KeepLogsTotal int64
	// NoPodEvents posts no Events to the API server.
	NoPodEvents bool

	// ForwardOnly does without the ledger, and so without all protection.
	ForwardOnly bool
	// Store, if set, is handed the sockets of the kubelet's calls, to keep a copy of outside the process.
	Store func(syscall.Conn)
	// Service, if set, is what runs the proxy.
	Service Service
}

// Service is the part of the admin API that is about the process, not the pods.
type Service interface {
	// Describe adds the settings to a status, and why they are not the present ones.
	Describe(*adminpb.StatusResponse)
	// Reload hands over to a new process, which gets these variables.
	Reload(ctx context.Context, environment []string) error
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
	addresses *reclaim.Addresses
	calls     calls.Tracker
	logs      *logtail.Keeper
	serving   context.Context // ends when shutdown begins

	// runtimePath is for the calls that get a connection of their own.
	runtimePath string
	kept        *resume.Set
	losses      losses
	life        inflight.Entry
	// left has the sockets for the next Server, once this one is released.
	left []*os.File

	// retiring is closed by Retire, and released once another Server can take over.
	retiring, released chan struct{}
	// unsent counts the calls that have arrived and are not yet with the runtime.
	unsent atomic.Int32

	api     *kubelet.APIServer // nil without a kubeconfig
	podsAPI *kubelet.PodsAPI
	kubelet *kubelet.Finder
	cgroups func() (*cgroups.Tree, error)
	// look and search are lookAtNode and searchProcesses, but in a simulation.
	look   func() (_ observer, done func())
	search func(context.Context, *state.Pod, string) state.Processes

	lastCall                atomic.Uint64
	overdue, unplaced       sync.Map // of topics to *overdue, and a set of unplacedCalls
	traits                  atomic.Pointer[cri.Traits]
	runtimeFault, rootFault fault
	// When a client last got a whole list of each kind, and the kubelet of either.
	listedAt    map[state.Kind]*atomic.Pointer[time.Time]
	kubeletSeen atomic.Pointer[time.Time]

	logUntracked, logUntraced, logSlow rate.Sometimes
	rootWarned, unrecognised           atomic.Bool
}

// New checks the configuration, opens the ledger and binds the socket.
func New(cfg Config) (_ *Server, err error) {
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
	s := assemble(cfg, ledger, conn)
	s.conn, s.runtimePath, s.listener, s.kept.Journal, s.life = conn, runtimePath, listener, journal, life
	if follows {
		s.losses.add(state.Trace{Verb: state.Serve})
	}
	return s, nil
}

func openLedger(cfg Config) (*store.Ledger, error) {
	if cfg.ForwardOnly {
		return store.None(), nil
	}
	machine, _ := os.ReadFile("/etc/machine-id") // a node without one cannot be told from its clone
	return store.Open(cfg.StateDir, string(bytes.TrimSpace(machine)), cfg.Log)
}

// assemble wires the parts together, and touches nothing outside the process.
func assemble(cfg Config, ledger *store.Ledger, runtime grpc.ClientConnInterface) *Server {
	s := &Server{
		cfg: cfg, log: cfg.Log, ledger: ledger, runtime: cri.Runtime{Conn: runtime},
		kubelet: &kubelet.Finder{Root: cfg.KubeletRoot},
		cgroups: sync.OnceValues(func() (*cgroups.Tree, error) {
			return cgroups.Open(cmp.Or(cfg.CgroupRoot, "/sys/fs/cgroup"))
		}),
		listedAt:     map[state.Kind]*atomic.Pointer[time.Time]{state.Sandbox: {}, state.Container: {}},
		logUntracked: rate.Sometimes{Interval: time.Minute},
		logUntraced:  rate.Sometimes{Interval: time.Minute},
		retiring:     make(chan struct{}),
		released:     make(chan struct{}),
		logSlow:      rate.Sometimes{Interval: time.Minute},
	}
	s.peers = peerCredentials{insecure.NewCredentials(), kubelet.Identify, s.keep}
	s.kept = &resume.Set{Store: cfg.Store, Untraced: func(err error) {
		s.logUntraced.Do(func() { s.log.Error("calls leave no trace, so a crash would cut them short", zap.Error(err)) })
	}}
	s.look, s.search = s.lookAtNode, s.searchProcesses
	s.calls.Find = ledger.Record
	s.logs = logtail.New(logtail.Settings{
		StateDir: cfg.StateDir, Size: cfg.KeepLogs, Total: cfg.KeepLogsTotal, Retention: cfg.Retention, Log: s.log,
		Pods: ledger.Pods, MayBeArchived: ledger.MayHaveArchived,
	})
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
	policy := state.Policy{Observe: cfg.Observe, KeepVolumes: cfg.KeepTerminatedPodVolumes, Grace: cfg.ReclaimGrace, Retention: cfg.Retention}
	root := &reclaim.KubeletRoot{Path: cfg.KubeletRoot, Fault: s.rootFault.get}
	s.addresses = &reclaim.Addresses{
		Cache: cni.Cache(cfg.CNICacheDir), PluginDirs: cfg.CNIBinDirs, Policy: policy, Ledger: ledger, Runtime: s.runtime,
		Search: func(ctx context.Context, p *state.Pod, id string) state.Processes { return s.search(ctx, p, id) },
	}
	s.reclaimer = &reclaim.Reclaimer{
		Policy: policy,
		Executors: map[state.Action]reclaim.Executor{
			state.ReleaseAddresses: s.addresses.Find,
			state.StopSandboxes:    reclaim.Sandboxes(s.tearDown),
			state.RemoveRecords:    reclaim.Records(s.tearDown),
			state.RemoveRemnants:   reclaim.Remnants(s.runtime, s.knownTraits),
			state.ClearDirectory:   root.Directory,
			state.TearDownVolumes:  root.Volumes,
			state.RemoveCgroup:     reclaim.Cgroup(s.cgroups, ledger.Pods, step),
		},
		Step: step, Confirm: s.confirm, Log: s.log, Queue: reclaim.NewQueue(),
		GaveBack: func(action state.Action) { s.metrics.givenBack.WithLabelValues(string(action)).Inc() },
		Failed:   func(action state.Action) { s.metrics.failures.WithLabelValues(string(action)).Inc() },
	}
	return s
}

func (s *Server) mode() string {
	switch {
	case s.cfg.ForwardOnly:
		return "forward"
	case s.cfg.Observe:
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
