// Package reclaim gives back what inactive pods hold, and the addresses of lost
// sandboxes. It is a work queue, and one executor for each action. Whether to act
// is for package state to say.
package reclaim

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/util/workqueue"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// Workers bounds the pods that are reclaimed in parallel.
	Workers = 8
	// lookWait bounds each look and each question to the runtime. A pod whose turn
	// hangs for longer gives up its worker, and has no other turn until that returns.
	lookWait = 30 * time.Second
	// lookPeriod is how often a pod in its grace is looked at, in case the kubelet has finished.
	lookPeriod = time.Second
	// A pod that still holds something is tried again after a doubling delay.
	firstRetry, lastRetry = 500 * time.Millisecond, 30 * time.Second
)

// An Executor finds what a pod holds for one action to give back, in order. It changes nothing.
type Executor func(context.Context, *state.Pod) ([]Item, error)

// Item is one thing that a pod holds.
type Item struct {
	state.Holding
	// Unseen means that nothing shows of it, and yet it may be there.
	Unseen bool
	// Release gives it back, and may be repeated. It is nil if the item goes with another, or must stay.
	Release func(context.Context) error
}

// Reclaimer works through the pods that it is told of.
type Reclaimer struct {
	Policy    state.Policy
	Executors map[state.Action]Executor
	// Step is the proxy's. It returns nil if there is no such pod.
	Step func(uid string, in state.Input) *state.Pod
	// Confirm brings all of a pod's records up to date with the runtime, or fails.
	Confirm func(ctx context.Context, uid string) error
	// GaveBack and Failed count.
	GaveBack, Failed func(state.Action)
	Log              *zap.Logger
	Queue            workqueue.TypedRateLimitingInterface[string]

	releases sync.Map // of releaseKey to chan error
}

// NewQueue returns a queue of UIDs for a Reclaimer.
func NewQueue() workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry))
}

// Add gives the pod a turn soon, if it has a task.
func (r *Reclaimer) Add(p *state.Pod) {
	if task, pending := p.Task(); pending {
		r.Queue.Forget(p.UID())
		r.Queue.AddAfter(p.UID(), min(lookPeriod, r.graceLeft(task)))
	}
}

func (r *Reclaimer) graceLeft(task state.Task) time.Duration {
	return time.Until(task.Since.Add(r.Policy.Grace))
}

// Run works until ctx ends.
func (r *Reclaimer) Run(ctx context.Context) {
	defer r.Queue.ShutDown()
	for range Workers {
		go func() {
			for uid, over := r.Queue.Get(); !over; uid, over = r.Queue.Get() {
				worker, free := context.WithTimeout(ctx, lookWait)
				go func() {
					defer free()
					defer r.Queue.Done(uid)
					r.turn(ctx, uid)
				}()
				<-worker.Done()
			}
		}()
	}
	<-ctx.Done()
}

func (r *Reclaimer) turn(ctx context.Context, uid string) {
	p := r.Step(uid, state.Tick{})
	if p != nil {
		p = r.tryAddresses(ctx, p)
	}
	if p == nil {
		r.Queue.Forget(uid)
		return
	}
	task, pending := p.Task()
	if left := r.graceLeft(task); pending && left > 0 && !r.isCleanedUp(ctx, p) {
		if len(p.Leaks()) == 0 {
			r.Add(p)
			return
		}
		r.Queue.AddAfter(uid, left)
	} else if pending {
		tried := r.try(ctx, p, task)
		if errors.Is(ctx.Err(), context.Canceled) {
			return // shutting down
		}
		if p = r.Step(uid, tried); p == nil {
			r.Queue.Forget(uid)
			return
		}
	}
	if _, pending := p.Task(); pending || len(p.Leaks()) > 0 {
		r.Queue.AddRateLimited(uid)
	} else {
		r.Queue.Forget(uid)
	}
}

// isCleanedUp reports whether the kubelet has left nothing, so that its grace need not run out.
func (r *Reclaimer) isCleanedUp(ctx context.Context, p *state.Pod) bool {
	for _, action := range state.Actions() {
		if p.Owes(action) {
			if items, err := r.find(ctx, p, action); err != nil || len(holdings(items)) > 0 {
				return false
			}
		}
	}
	return p.IsIdle()
}

func (r *Reclaimer) find(ctx context.Context, p *state.Pod, action state.Action) ([]Item, error) {
	ctx, cancel := context.WithTimeout(ctx, lookWait)
	defer cancel()
	return r.Executors[action](ctx, p)
}

func holdings(items []Item) (found []state.Holding) {
	for _, item := range items {
		if !item.Unseen {
			found = append(found, item.Holding)
		}
	}
	return found
}
