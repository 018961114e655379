// Package observe turns what the runtime and the node show into inputs for the
// ledger: lists, events, exits, the proxy's own questions, and looks. It changes nothing outside.
package observe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/cni"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/report"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/state"
)

// Observer is safe for concurrent use, once its fields are set.
type Observer struct {
	Ledger  *store.Ledger
	Runtime cri.Runtime
	Report  *report.Reporter
	// Wake is told when a pod's next turn is due.
	Wake func(uid string, at time.Time)

	API     *kubelet.APIServer // nil without a kubeconfig
	PodsAPI *kubelet.PodsAPI
	Kubelet *kubelet.Finder
	CNI     *cni.Cache
	// A simulation replaces these. Look begins a round of looks at the node, and Search looks for a record's processes.
	Cgroups func() (*cgroups.Tree, error)
	Look    func() (_ Looker, done func())
	Search  func(ctx context.Context, p *state.Pod, id string) state.Processes

	// RuntimeFault is why the runtime did not answer the last list, and RootFault why the kubelet's root cannot be right.
	RuntimeFault, RootFault Fault
	// KubeletSeen is when a kubelet last got a whole list. Unrecognised means that one may run which cannot be told from other clients.
	KubeletSeen  atomic.Pointer[time.Time]
	Unrecognised atomic.Bool

	cfg        config.Config
	log        *zap.Logger
	traits     atomic.Pointer[cri.Traits]
	listedAt   map[state.Kind]*atomic.Pointer[time.Time] // when a client last got a whole list
	overdue    sync.Map                                  // of topics to *overdue
	unowned    sync.Map                                  // a set of unownedCalls
	logSlow    rate.Sometimes
	rootWarned atomic.Bool
	watch      func(uid, id string, started bool) // nil until WatchExits
}

var errNotAsked = errors.New("the runtime has not been asked yet")

// New touches nothing outside the process.
func New(cfg config.Config, ledger *store.Ledger, runtime cri.Runtime, reporter *report.Reporter) *Observer {
	o := &Observer{
		Ledger: ledger, Runtime: runtime, Report: reporter, cfg: cfg, log: reporter.Log,
		Kubelet:  &kubelet.Finder{Root: cfg.KubeletRoot},
		CNI:      &cni.Cache{Dir: cfg.CNICacheDir},
		Cgroups:  sync.OnceValues(func() (*cgroups.Tree, error) { return cgroups.Open("/sys/fs/cgroup") }),
		listedAt: map[state.Kind]*atomic.Pointer[time.Time]{state.Sandbox: {}, state.Container: {}},
		logSlow:  rate.Sometimes{Interval: time.Minute},
	}
	o.Look, o.Search = o.lookAtNode, o.SearchNode
	o.RuntimeFault.Set(errNotAsked)
	o.PodsAPI = kubelet.NewPodsAPI(cfg.KubeletRoot, o.log, o.SourceChanged, func(uid string) { o.Step(uid, state.Deleted{}) })
	if cfg.Kubeconfig != "" {
		o.API = kubelet.NewAPIServer(cfg.Kubeconfig, cfg.NodeName, o.log, o.SourceChanged)
	}
	return o
}

// Step is the proxy's one way to change a pod. It returns nil if there is no such pod. It passes on
// the effects that need no call to the runtime, and waits for the disk if what comes next must.
// What a reply must wait for is left owed, for FlushOwed.
func (o *Observer) Step(uid string, in state.Input) (*state.Pod, state.Effects) {
	p, effects := o.Ledger.Step(uid, func() state.Observation {
		look, done := o.Look()
		defer done()
		return look(uid)
	}, in)
	o.Report.Step(p, effects)
	for _, post := range effects.Posts {
		if pod := p.Summary(); o.API != nil && o.cfg.PodEvents {
			o.API.Event(pod.Namespace, pod.Name, uid, post.Type, post.Reason, post.Message)
		}
	}
	if effects.Refusal != nil && effects.Refusal.ByAPI && o.API != nil {
		o.API.Refresh()
	}
	if effects.NeedsSpec && o.API != nil {
		o.API.Hurry()
	}
	for _, r := range effects.Watch {
		if o.watch != nil {
			go o.watch(uid, r.ID, r.State == state.Running)
		}
	}
	if !effects.Wake.IsZero() {
		o.Wake(uid, effects.Wake)
	}
	if effects.Sync == state.BeforeForwarding {
		o.Ledger.Flush()
	}
	return p, effects
}

// Track reports whether the pod has, or has been given, a record.
func (o *Observer) Track(uid string) bool {
	err := o.Ledger.Track(uid)
	if err != nil && uid != "" {
		o.Report.Untracked(err)
	}
	return err == nil
}

// Fault holds the last result of something that is checked again and again.
type Fault struct{ err atomic.Pointer[error] }

// Get returns it.
func (f *Fault) Get() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Set replaces it.
func (f *Fault) Set(err error) { f.err.Store(&err) }
