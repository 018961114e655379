package node

import "os"

// Rearm has Await wait for the next time that the runtime comes to the step.
func (h Hold) Rearm() {
	h.n.t.Helper()
	h.n.Must(os.RemoveAll(h.n.Path(h.file + ".reached")))
}
