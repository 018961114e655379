package reclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// patience is how long one release may hold up the next. It then goes on by itself.
	patience = 2 * time.Second
	// releaseWait is as long as the kubelet gives a runtime or a CSI plugin.
	releaseWait = 2 * time.Minute
)

var (
	errSlow = errors.New("no answer yet")
	// errNotOurs is a release that found nothing for the proxy to give back. The next look shows that too.
	errNotOurs = errors.New("it is not the proxy's to give back")
)

// try takes each action that the plan has when its turn comes. Each may be
// repeated, so nothing of a try need reach the disk before it ends.
func (r *Reclaimer) try(ctx context.Context, p *state.Pod, task state.Task) state.ReclaimTried {
	tried := state.ReclaimTried{Task: task, Policy: r.Policy, Holdings: state.Holdings{}, Failed: map[state.Action]string{}}
	fail := func(action state.Action, err error) {
		tried.Failed[action] = strings.TrimPrefix(tried.Failed[action]+"; "+r.report(p, action, err), "; ")
	}
	find := func(action state.Action) []Item {
		items, err := r.find(ctx, p, action)
		if tried.Holdings[action] = holdings(items); err != nil {
			delete(tried.Holdings, action)
			fail(action, err)
		}
		return items
	}
	planned := func(action state.Action) bool {
		actions, _ := p.Plan(r.Policy, tried.Holdings)
		return slices.Contains(actions, action)
	}
	// due looks at the node again.
	due := func(action state.Action) bool {
		if now := r.Step(p.UID(), state.Tick{}); now != nil && ctx.Err() == nil {
			p = now
			return p.IsDue(task) && planned(action)
		}
		return false
	}
	var unconfirmed error
	for _, action := range state.Actions() {
		if !p.Owes(action) {
			continue
		}
		items := find(action)
		if !planned(action) || r.Policy.Observe {
			continue
		}
		if unconfirmed == nil && (len(items) > 0 || action == state.StopSandboxes) {
			unconfirmed = r.confirm(ctx, p)
		}
		if unconfirmed != nil {
			fail(action, fmt.Errorf("the runtime must confirm that nothing runs: %w", unconfirmed))
			continue
		}
		for _, item := range items {
			if item.Release != nil && due(action) {
				if err := r.release(ctx, p, action, item); err != nil {
					fail(action, fmt.Errorf("%s: %w", item.Name, err))
				}
			}
		}
		if due(action) && tried.Failed[action] == "" {
			tried.Done = append(tried.Done, action)
		}
		if len(items) > 0 {
			find(action)
		}
	}
	return tried
}

func (r *Reclaimer) confirm(ctx context.Context, p *state.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, lookWait)
	defer cancel()
	return r.Confirm(ctx, p.UID())
}

// tryAddresses returns the pod as it is afterwards.
func (r *Reclaimer) tryAddresses(ctx context.Context, p *state.Pod) *state.Pod {
	const action = state.ReleaseAddresses
	var tried state.AddressesTried
	items, err := r.find(ctx, p, action)
	if err != nil {
		tried.Held = append(tried.Held, state.Hold{What: string(action), Why: r.report(p, action, err)})
	}
	for _, item := range items {
		if item.Kept != "" {
			tried.Held = append(tried.Held, state.Hold{What: item.Name, Why: item.Kept})
		} else if err := r.release(ctx, p, action, item); err != nil {
			tried.Held = append(tried.Held, state.Hold{What: item.Name, Why: r.report(p, action, err)})
		}
	}
	if err == nil && len(items) == 0 && len(p.Leaks()) == 0 {
		return p
	}
	return r.Step(p.UID(), tried)
}

// report counts a failure, logs it unless the pod is held by the same one already, and returns it as one line.
func (r *Reclaimer) report(p *state.Pod, action state.Action, err error) string {
	why := strings.ReplaceAll(err.Error(), "\n", "; ")
	if errors.Is(err, errSlow) || errors.Is(err, context.Canceled) {
		return why
	}
	r.Failed(action)
	if !strings.Contains(strings.Join(p.Summary().Held, "\n"), why) {
		r.Log.Warn("cannot reclaim yet", zap.Stringer("pod", p), zap.String("uid", p.UID()), zap.String("step", string(action)), zap.String("error", why))
	}
	return why
}

type releaseKey struct {
	uid    string
	action state.Action
	name   string
}

// release gives back one item. If that is slow it goes on by itself, and is not
// begun a second time. A later call then gets its error.
func (r *Reclaimer) release(ctx context.Context, p *state.Pod, action state.Action, item Item) error {
	key, began := releaseKey{p.UID(), action, item.Name}, time.Now()
	stored, earlier := r.releases.LoadOrStore(key, make(chan error, 1))
	result := stored.(chan error)
	if earlier && len(result) == 0 {
		return errSlow
	}
	if !earlier {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, releaseWait)
			defer cancel()
			err := item.Release(ctx)
			if errors.Is(err, errNotOurs) {
				err = nil
			} else if err == nil && !item.Unseen {
				r.GaveBack(action)
				r.Log.Info("gave back", zap.Stringer("pod", p), zap.String("uid", p.UID()), zap.String("step", string(action)), zap.String("detail", item.Name))
				r.Step(p.UID(), state.GaveBack{Action: action, What: item.Name})
			}
			result <- err
			if time.Since(began) >= patience {
				r.Queue.Add(p.UID())
				time.AfterFunc(lookWait, func() { r.releases.CompareAndDelete(key, result) }) // in case nobody asks
			}
		}()
	}
	select {
	case err := <-result:
		r.releases.Delete(key)
		return err
	case <-time.After(patience):
		return errSlow
	}
}
