package cni

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// delWait is how long a DEL may have run before a new sandbox cancels it.
	delWait = 2 * time.Second
	// turnPoll is how often a DEL looks for its turn.
	turnPoll = 20 * time.Millisecond
)

// Turns keeps the proxy's DELs apart from the making of sandboxes. A sandbox that
// is being made may have the lost one's address already, and no cache entry to show it.
type Turns struct {
	mu   sync.Mutex
	dels map[*del]bool
}

type del struct {
	began  time.Time
	cancel func()
	done   <-chan struct{}
}

// Yield returns once no DEL runs. It is for a sandbox that counts as being made already.
func (t *Turns) Yield() {
	t.mu.Lock()
	running := maps.Clone(t.dels)
	t.mu.Unlock()
	for d := range running {
		select {
		case <-d.done:
		case <-time.After(time.Until(d.began.Add(delWait))):
			d.cancel()
		}
	}
}

// Between runs a DEL once no sandbox is being made.
func (t *Turns) Between(ctx context.Context, making func() bool, run func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &del{cancel: cancel, done: ctx.Done()}
	for !t.begin(d, making) {
		select {
		case <-ctx.Done():
			return context.Canceled // the plugin has not failed
		case <-time.After(turnPoll):
		}
	}
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.dels, d)
	}()
	return run(ctx)
}

func (t *Turns) begin(d *del, making func() bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if making() {
		return false
	}
	if t.dels == nil {
		t.dels = map[*del]bool{}
	}
	d.began, t.dels[d] = time.Now(), true
	return true
}
