package state

import "slices"

// Releasing an address needs no inactive pod, and waits for no grace. After a reboot that wipes
// the runtime, a pod that is starting again may need the very address that its lost sandbox holds.

// Attached has the pod's sandboxes of which CNI's cache has an entry, though the ledger does not have them as present.
type Attached struct{ SandboxIDs []string }

func (in Attached) apply(s *step) { s.attached = in.SandboxIDs }

// Attachment is a look at a sandbox of which CNI's cache has an entry.
type Attachment struct {
	SandboxID string
	// InRuntime is whether the runtime, asked just now, has the sandbox.
	InRuntime Answer
	// NamespaceExists is whether its network namespace does, and NamespaceUsed whether a process is in it.
	NamespaceExists, NamespaceUsed Answer
	// Processes is a search for the sandbox's own.
	Processes Processes
}

// attachedSuspects leaves out a sandbox that is being made, which has an attachment before it has a record.
func (p *pod) attachedSuspects() []string {
	return slices.DeleteFunc(slices.Clone(p.attached), func(id string) bool {
		r := p.record(id)
		return r != nil && !r.Lost() || r == nil && p.starting()
	})
}

func (p *pod) mayLeak() bool { return len(p.leaked)+len(p.attachedSuspects()) > 0 }

func (p *pod) nextAddress(policy Policy, try Try) (w Work) {
	w.Sandboxes = p.attachedSuspects()
	for r := range p.all { // no pod counts as reclaimed just because the sweep of the cache is yet to come
		if p.pending() && r.Kind == Sandbox && r.Lost() && !slices.Contains(w.Sandboxes, r.ID) {
			w.Sandboxes = append(w.Sandboxes, r.ID)
		}
	}
	if !try.hasLooked(ReleaseAddresses) {
		w.Look = when(len(w.Sandboxes)+len(p.leaked) > 0, ReleaseAddresses)
		return w
	}
	if failure := try.failure(ReleaseAddresses); failure != noHold {
		w.Held = append(w.Held, failure)
	}
	for _, h := range try.Holdings[ReleaseAddresses] {
		if why := p.whyKeeps(*h.Attachment, policy); why != noHold {
			why.Stuck = why != observeHold
			w.Held = append(w.Held, why.on(h.Name))
		} else if !try.hasTaken(ReleaseAddresses) {
			w.Release, w.Holdings = ReleaseAddresses, append(w.Holdings, h)
		}
	}
	return w
}

// whyKeeps is noHold if the attachment may be released.
func (p *pod) whyKeeps(a Attachment, policy Policy) Hold {
	sandbox := p.record(a.SandboxID)
	known := sandbox != nil
	if !known {
		sandbox = &Record{Status: Status{Kind: Sandbox, ID: a.SandboxID}}
	}
	rebooted := p.rebootedSince(sandbox)
	switch {
	case a.InRuntime != No:
		return because(InUse, "the runtime may have the sandbox")
	case p.has(func(r *Record) bool { return r.under(a.SandboxID) && r.MayRun() }):
		return because(InUse, "a container of it may still run")
	case a.NamespaceUsed == Yes || !rebooted && a.NamespaceUsed != No:
		return because(InUse, "its network namespace may be in use")
	case !rebooted && p.stillRuns(sandbox, a.Processes) != No:
		return because(InUse, "a process of it may still run")
	// An empty namespace may be that of a sandbox that is being made, or of one
	// that needs no process and that the runtime will list again.
	case !rebooted && a.NamespaceExists != No && (!known || a.Processes.Task != No):
		return because(InUse, "its network namespace still exists")
	case p.bypassing():
		return bypassedHold
	}
	return when(policy.Observe, observeHold)
}

func (s *step) takeLeaks(try Try) {
	leaked := s.nextAddress(s.policy, try).Held
	for _, h := range leaked {
		if h.Code == ObserveMode && !slices.Contains(s.leaked, h) {
			s.note(EventReclaimed, "left alone, in observe mode: "+h.Subject)
		}
	}
	s.leaked, s.Progress.Reclaimed = leaked, s.Progress.Reclaimed && len(leaked) == 0
}
