// Package reconcile carries out [state.Pod.Next]. It is one queue of pods, and an
// executor for each action. Whether and when to act is for package state to say.
package reconcile

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/cni"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/driver"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// Workers bounds the pods that are reclaimed in parallel.
	Workers = 8
	// lookWait bounds each look and each question to the runtime. A pod whose try
	// hangs for longer gives up its worker, and has no other turn until that returns.
	lookWait = 30 * time.Second
)

// An Executor finds what a pod holds for one action to give back, in order. It changes nothing.
type Executor func(context.Context, *state.Pod, state.Work) ([]Item, error)

// Item is one thing that a pod holds.
type Item struct {
	state.Holding
	// Release gives it back, and may be repeated. It is nil if the item goes with another, or must stay.
	Release func(context.Context) error
}

// Reconciler gives each pod its turn.
type Reconciler struct {
	*driver.Driver
	Executors map[state.Action]Executor
	// Turns must yield to each sandbox that is asked for.
	Turns cni.Turns

	cfg      config.Config
	queue    workqueue.TypedDelayingInterface[string]
	workers  chan struct{}
	releases sync.Map // of releaseKey to chan error
	// unpublishOnce has each class of CSI volume whose plugin would fail the kubelet's unpublishing after the proxy's.
	unpublishOnce sync.Map
}

// New returns a Reconciler, which must be stopped.
func New(cfg config.Config, d *driver.Driver) *Reconciler {
	r := &Reconciler{Driver: d, cfg: cfg, queue: workqueue.NewTypedDelayingQueue[string](), workers: make(chan struct{}, Workers)}
	r.Executors = map[state.Action]Executor{
		state.ReleaseAddresses: r.addresses,
		state.StopSandboxes:    r.sandboxes,
		state.RemoveRecords:    r.records,
		state.RemoveRemnants:   r.remnants,
		state.ClearDirectory:   r.directory,
		state.TearDownVolumes:  r.volumes,
		state.RemoveCgroup:     r.cgroup,
	}
	d.Wake = func(uid string, at time.Time) { r.queue.AddAfter(uid, time.Until(at)) }
	return r
}

// Stop ends Run. No pod gets another turn.
func (r *Reconciler) Stop() { r.queue.ShutDown() }

// Run works until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, r.Stop)()
	for uid, over := r.queue.Get(); !over && ctx.Err() == nil; uid, over = r.queue.Get() {
		go func() {
			defer r.queue.Done(uid)
			switch _, work := r.next(uid, state.Try{}); {
			case work.At.IsZero():
			case time.Until(work.At) > 0:
				r.Wake(uid, work.At)
			default:
				r.Turn(ctx, uid)
			}
		}()
	}
}

func (r *Reconciler) next(uid string, try state.Try) (p *state.Pod, work state.Work) {
	if p = r.Ledger.Pod(uid); p != nil {
		work = p.Next(r.Ledger.Policy, try, time.Now())
	}
	return p, work
}

// Turn does all of a pod's work.
func (r *Reconciler) Turn(ctx context.Context, uid string) {
	r.Step(uid, state.TurnBegan{})
	p, work := r.next(uid, state.Try{})
	if p == nil || work.Expired && r.Ledger.Drop(p) {
		return
	}
	_ = r.Reread(ctx, observe.Briefly, uid, work.Ask...) // or else the next turn asks again
	for i, status := range work.NeverStarted {
		work.NeverStarted[i] = cri.NeverStarted(status, p.Summary().Identity, time.Now())
	}
	if len(work.NeverStarted) > 0 {
		r.Step(uid, state.NeverStarted{Statuses: work.NeverStarted})
	}
	for _, record := range work.Discard {
		bounded, cancel := context.WithTimeout(ctx, lookWait)
		_ = r.TearDown(bounded, p, state.Call{Verb: state.Remove, Discard: true}, record) // it is logged as a failed call
		cancel()
	}
	if try := r.reclaim(ctx, uid, work.Task); ctx.Err() == nil {
		r.Step(uid, try)
	}
}

// KeepLimits keeps the ledger within its limits, until ctx ends.
func (r *Reconciler) KeepLimits(ctx context.Context) {
	for clock.Sleep(ctx, time.Second) {
		r.Evict()
	}
}

// Evict is one round of KeepLimits.
func (r *Reconciler) Evict() {
	pods := r.Ledger.Pods()
	for _, p := range state.OverPodLimit(pods) {
		if r.Ledger.Drop(p) {
			r.Report.Evicted(p)
		}
	}
	for _, p := range state.OverTombstoneLimit(pods) {
		r.Step(p.UID(), state.TombstonesEvicted{})
	}
}

// KeepArchiving may hang with the disk. It begins after a pause, so that the first calls do not compete with the reading of the archive.
func (r *Reconciler) KeepArchiving(ctx context.Context) {
	logFailure := rate.Sometimes{Interval: time.Minute}
	for clock.Sleep(ctx, time.Second) {
		if err := r.Ledger.Archive(ctx, r.Report.Evicted); err != nil {
			logFailure.Do(func() { r.Report.Log.Warn("gone pods stay in memory, as the archive fails", zap.Error(err)) })
		}
	}
}
