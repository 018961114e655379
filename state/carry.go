package state

import (
	"slices"
	"time"
)

// containerd undoes a start whose caller leaves, and records it as failed. That fails
// a Never pod, which has not run. So such a start is carried through, and no other is.

const (
	// CarryTime is how long a carried start may go on past its caller's deadline.
	CarryTime = 2 * time.Minute
	// CarriedWait bounds the wait of a second copy for it, during which the kubelet cannot act on the pod's deletion.
	CarriedWait = 5 * time.Second
)

// carries reports whether the spec shows that an undone start of r would fail the pod, and that the kubelet has no hook to run after it.
func (s *step) carries(c Call, r *Record) bool {
	spec := s.decidingSpec()
	return c.Caller != Other && !s.policy.Observe && c.UndoFails && r.State == Created && spec != nil && spec.Policy == Never &&
		(s.isMain(r) || s.isInit(r)) && !slices.Contains(spec.PostStart, r.Name)
}

// stillWants reports whether the carried start of a container may go on: nobody has asked to stop or remove it.
func (p *pod) stillWants(id string) bool {
	r := p.record(id)
	return r != nil && r.cause == ownExit && !r.Hidden() && !p.gone()
}

// isCarrying reports whether a carried start of a container of this name is in flight. The runtime
// lists that as only created, and the kubelet makes a second copy of any such.
func (p *pod) isCarrying(name string) bool {
	return slices.ContainsFunc(p.calls, func(c call) bool {
		r := p.record(c.Target)
		return c.Carried && !c.abandoned() && r != nil && r.Name == name
	})
}

// carriedRun returns the container's run in this sandbox if it was carried through, and has not been stopped since.
func (p *pod) carriedRun(sandboxID, name string) *Record {
	if r := p.latest(name); r != nil && r.Carried && r.SandboxID == sandboxID && r.cause == ownExit && p.decidingSpec() != nil {
		return r
	}
	return nil
}
