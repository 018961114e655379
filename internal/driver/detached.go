package driver

import (
	"sync"

	"github.com/distribution/reference"

	"github.com/cri-ledger/cri-ledger/state"
)

// detachedCalls keeps count of the pulls that go on for no caller. Its methods take hooks too, and keep none.
type detachedCalls struct {
	mu sync.Mutex
	// pulls has what cancels each, by the image's full name.
	pulls map[string]func()
}

func fullName(image string) string {
	if name, err := reference.ParseDockerRef(image); err == nil {
		return name.String()
	}
	return image
}

// admit reports whether the call goes on. If so, remove must follow.
func (d *detachedCalls) admit(c state.LongCall, cancel func()) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pulls == nil {
		d.pulls = map[string]func(){}
	}
	goesOn := c.GoesOn(len(d.pulls), d.pulls[fullName(c.Image)] != nil)
	if goesOn && c.Image != "" {
		d.pulls[fullName(c.Image)] = cancel
	}
	return goesOn
}

func (d *detachedCalls) remove(c state.LongCall) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.pulls, fullName(c.Image))
}

func (d *detachedCalls) has(c state.LongCall) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pulls[fullName(c.Image)] != nil
}

// supersede takes in a pull that has succeeded. If an earlier one of that name ended later, it could move the tag back.
func (d *detachedCalls) supersede(c state.LongCall) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if cancel := d.pulls[fullName(c.Image)]; cancel != nil {
		cancel()
	}
}
