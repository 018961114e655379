package shim

import (
	"time"

	"github.com/cri-ledger/cri-ledger/state"
)

// Some promises hold only if the proxy could know a thing. This file keeps what it was shown, and when.

// diskTime is the longest that a change takes to reach the disk if no call waits for
// it: the commit that is under way, the store's wait of 250 ms, and the change's own commit.
const diskTime = 250*time.Millisecond + 2*longestCommit

// showing is a fact that the world has put before a process of the proxy.
type showing struct {
	to *simProxy
	at time.Time
}

// binds reports whether the proxy has to know the fact: that process lives, or had the time to write it down.
func (s showing) binds() bool {
	return s.to != nil && (s.to.crashed.IsZero() || s.to.crashed.Sub(s.at) > diskTime)
}

// show notes what the proxy can see of a pod as a source or a call tells it of that.
// A static pod's mirror and directory mean nothing until the runtime has had the pod in this life.
func (w *world) show(pod *simPod, inRuntime bool) {
	note := func(s *showing, visible bool) {
		if visible && !s.binds() {
			*s = showing{w.proxy, time.Now()}
		}
	}
	note(&pod.specShown, w.apiSynced && pod.listing != nil && (inRuntime && !pod.excused || pod.origin == state.FromAPI))
	note(&pod.dirShown, !w.rootUnreadable && pod.dir != 0 && inRuntime && !pod.excused)
}
