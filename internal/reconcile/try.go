package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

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

// attempt is a Try in the making.
type attempt struct {
	*Reconciler
	state.Try

	items   map[state.Action][]Item
	confirm func() error
}

// reclaim looks and releases for as long as the pod asks for that. Each action may
// be repeated, so nothing of a try need reach the disk before it ends.
func (r *Reconciler) reclaim(ctx context.Context, uid string, task state.Task) state.Try {
	a := &attempt{Reconciler: r, Try: state.Try{Task: task, Holdings: state.Holdings{}, Failed: map[state.Action]string{}}, items: map[state.Action][]Item{}}
	if _, work := r.next(uid, a.Try); work.Look == "" {
		return a.Try
	}
	r.workers <- struct{}{}
	free := sync.OnceFunc(func() { <-r.workers })
	defer free()
	defer time.AfterFunc(lookWait, free).Stop()
	a.confirm = sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(ctx, lookWait)
		defer cancel()
		return r.Confirm(ctx, uid)
	})
	for ctx.Err() == nil {
		switch p, work := r.next(uid, a.Try); {
		case work.Look != "":
			a.look(ctx, p, work, work.Look)
		case work.Release != "":
			a.take(ctx, p, work)
		default:
			return a.Try
		}
	}
	return a.Try
}

func (a *attempt) look(ctx context.Context, p *state.Pod, work state.Work, action state.Action) {
	ctx, cancel := context.WithTimeout(ctx, lookWait)
	defer cancel()
	items, err := a.Executors[action](ctx, p, work)
	a.items[action], a.Holdings[action] = items, nil
	for _, item := range items {
		a.Holdings[action] = append(a.Holdings[action], item.Holding)
	}
	if a.fail(p, action, err); err != nil && len(items) == 0 {
		delete(a.Holdings, action)
	}
}

// take looks at the node again before each release.
func (a *attempt) take(ctx context.Context, p *state.Pod, work state.Work) {
	action := work.Release
	if work.Confirm && a.confirm() != nil {
		a.fail(p, action, fmt.Errorf("the runtime must confirm that nothing runs: %w", a.confirm()))
		a.Taken = append(a.Taken, action)
		return
	}
	for _, item := range a.items[action] {
		if item.Release == nil {
			continue
		}
		a.Step(p.UID(), state.Tick{})
		if _, now := a.next(p.UID(), a.Try); now.Release != action || ctx.Err() != nil {
			return
		} else if !slices.Contains(now.Holdings, item.Holding) {
			continue
		}
		if err := a.release(ctx, p, action, item); err != nil {
			a.fail(p, action, fmt.Errorf("%s: %w", item.Name, err))
		}
	}
	if a.Taken = append(a.Taken, action); len(work.Holdings) > 0 {
		if p := a.Ledger.Pod(p.UID()); p != nil {
			a.look(ctx, p, work, action)
		}
	}
}

// fail adds an error, if there is one, as one line.
func (a *attempt) fail(p *state.Pod, action state.Action, err error) {
	if err == nil {
		return
	}
	why := strings.ReplaceAll(err.Error(), "\n", "; ")
	if strings.Contains(a.Failed[action], why) { // the look after a release may fail as the one before it did
		return
	}
	if !errors.Is(err, errSlow) && !errors.Is(err, context.Canceled) {
		a.Report.Failed(p, action, why)
	}
	a.Failed[action] = strings.TrimPrefix(a.Failed[action]+"; "+why, "; ")
}

type releaseKey struct {
	uid    string
	action state.Action
	name   string
}

// release gives back one item. If that is slow it goes on by itself, and is not
// begun a second time. A later call then gets its error.
func (r *Reconciler) release(ctx context.Context, p *state.Pod, action state.Action, item Item) error {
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
				r.Report.GaveBack(p, action, item.Name)
				r.Step(p.UID(), state.GaveBack{Action: action, What: item.Name})
			}
			result <- err
			if time.Since(began) >= patience {
				r.Step(p.UID(), state.Answered{})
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
