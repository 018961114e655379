// Package reclaim gives back what inactive pods hold. It is a work queue, and
// one executor for each action. Whether to act is for [state.Pod.Plan] to say.
package reclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/util/workqueue"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// Workers bounds the pods that are reclaimed in parallel.
	Workers = 8
	// tryWait bounds one try. A pod that hangs for longer, on a dead mount
	// perhaps, gives up its worker and is not tried again until it returns.
	tryWait = 30 * time.Second
	// A pod that still holds something is tried again after a doubling delay.
	firstRetry, lastRetry = 500 * time.Millisecond, 30 * time.Second
)

// Executor carries out one action.
type Executor struct {
	// Find returns what the pod holds for the action to give back. It changes nothing.
	Find func(context.Context, *state.Pod) ([]state.Holding, error)
	// Release gives it back, and may be repeated. Before each thing that it
	// takes it calls due, which looks at the node again.
	Release func(ctx context.Context, p *state.Pod, due func() bool) error
}

// Reclaimer works through the pods that it is told of.
type Reclaimer struct {
	Policy    state.Policy
	Executors map[state.Action]Executor
	// Step is the proxy's. It returns nil if there is no such pod.
	Step func(uid string, in state.Input) *state.Pod
	// Confirm brings all of a pod's records up to date with the runtime, or fails.
	Confirm func(ctx context.Context, uid string) error
	// Failed counts a failure.
	Failed func(state.Action)
	Log    *zap.Logger
	Queue  workqueue.TypedRateLimitingInterface[string]
}

// NewQueue returns a queue of UIDs for a Reclaimer.
func NewQueue() workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry))
}

// Add gives the pod a turn once its grace is over, if it has a task.
func (r *Reclaimer) Add(p *state.Pod) {
	if task, pending := p.Task(); pending {
		r.Queue.Forget(p.UID())
		r.Queue.AddAfter(p.UID(), time.Until(task.Since.Add(r.Policy.Grace)))
	}
}

// Run works until ctx ends.
func (r *Reclaimer) Run(ctx context.Context) {
	defer r.Queue.ShutDown()
	for range Workers {
		go func() {
			for uid, over := r.Queue.Get(); !over; uid, over = r.Queue.Get() {
				ctx, cancel := context.WithTimeout(ctx, tryWait)
				go func() {
					defer cancel()
					defer r.Queue.Done(uid)
					r.turn(ctx, uid)
				}()
				<-ctx.Done()
			}
		}()
	}
	<-ctx.Done()
}

func (r *Reclaimer) turn(ctx context.Context, uid string) {
	p := r.Step(uid, state.Tick{})
	if p == nil {
		r.Queue.Forget(uid)
		return
	}
	task, pending := p.Task()
	if !pending || time.Since(task.Since) < r.Policy.Grace {
		r.Queue.Forget(uid)
		r.Add(p)
		return
	}
	tried := r.try(ctx, p, task)
	if errors.Is(ctx.Err(), context.Canceled) {
		return // shutting down
	}
	after := r.Step(uid, tried)
	if after == nil || after.Summary().Reclaimed {
		r.Queue.Forget(uid)
		return
	}
	r.Queue.AddRateLimited(uid)
	for action, failure := range tried.Failed {
		r.Failed(action)
		if !slices.Contains(p.Summary().Held, state.Hold{What: string(action), Why: failure}.String()) {
			r.Log.Warn("cannot reclaim yet", zap.Stringer("pod", p), zap.String("uid", uid), zap.String("step", string(action)), zap.String("error", failure))
		}
	}
}

// try takes each action that the plan has when its turn comes. Each may be
// repeated, so nothing of a try need reach the disk before it ends.
func (r *Reclaimer) try(ctx context.Context, p *state.Pod, task state.Task) state.ReclaimTried {
	tried := state.ReclaimTried{Task: task, Policy: r.Policy, Holdings: state.Holdings{}, Failed: map[state.Action]string{}}
	succeeded := func(action state.Action, err error) bool {
		if err != nil {
			tried.Failed[action] = strings.ReplaceAll(err.Error(), "\n", "; ")
		}
		return err == nil
	}
	find := func(action state.Action) {
		delete(tried.Holdings, action)
		if found, err := r.Executors[action].Find(ctx, p); succeeded(action, err) {
			tried.Holdings[action] = found
		}
	}
	due := func() bool {
		if now := r.Step(p.UID(), state.Tick{}); now != nil && !errors.Is(ctx.Err(), context.Canceled) {
			p = now
			return p.IsDue(task)
		}
		return false
	}
	planned := func(action state.Action) bool {
		actions, _ := p.Plan(r.Policy, tried.Holdings)
		return slices.Contains(actions, action)
	}
	var unconfirmed error
	for _, action := range state.Actions() {
		if find(action); !planned(action) || r.Policy.Observe {
			continue
		}
		if unconfirmed == nil {
			unconfirmed = r.Confirm(ctx, p.UID())
		}
		if unconfirmed != nil {
			succeeded(action, fmt.Errorf("the runtime must confirm that nothing runs: %w", unconfirmed))
		} else if due() && planned(action) {
			if succeeded(action, r.Executors[action].Release(ctx, p, due)) && due() {
				tried.Done = append(tried.Done, action)
			}
			find(action)
		}
	}
	return tried
}
