package state

import "slices"

// ReleaseAddresses is the one action that needs no inactive pod and waits for no
// grace. After a reboot that wipes the runtime, a pod that is starting again may
// need the very address that its lost sandbox holds.
const ReleaseAddresses Action = "addresses"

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

// MayHaveLeaked reports whether an attachment of this sandbox is worth a look.
// One that is being made has an attachment before it has a record.
func (p *Pod) MayHaveLeaked(sandboxID string) bool {
	if r := p.pod.record(sandboxID); r != nil {
		return r.Lost()
	}
	return !p.pod.starting()
}

// WhyKeeps is empty if the attachment may be released.
func (p *Pod) WhyKeeps(a Attachment, policy Policy) string {
	pod := &p.pod
	sandbox := pod.record(a.SandboxID)
	known := sandbox != nil
	if !known {
		sandbox = &Record{Status: Status{Kind: Sandbox, ID: a.SandboxID}}
	}
	rebooted := pod.rebootedSince(sandbox)
	switch {
	case a.InRuntime != No:
		return "the runtime may have the sandbox"
	case pod.has(func(r *Record) bool { return r.under(a.SandboxID) && r.MayRun() }):
		return "a container of it may still run"
	case a.NamespaceUsed == Yes || !rebooted && a.NamespaceUsed != No:
		return "its network namespace may be in use"
	case !rebooted && pod.stillRuns(sandbox, a.Processes) != No:
		return "a process of it may still run"
	// An empty namespace may be that of a sandbox that is being made, or of one
	// that needs no process and that the runtime will list again.
	case !rebooted && a.NamespaceExists != No && (!known || a.Processes.Task != No):
		return "its network namespace still exists"
	case pod.bypassing():
		return bypassingKubelet
	}
	return when(policy.Observe, observing)
}

// AddressesTried is the end of one try at the addresses of the pod's lost sandboxes.
type AddressesTried struct{ Held []Hold }

func (in AddressesTried) apply(s *step) {
	for _, h := range in.Held {
		if h.Why == observing && !slices.Contains(s.leaked, h) {
			s.note(EventReclaimed, "left alone, in observe mode: "+h.What)
		}
	}
	if s.leaked = in.Held; len(in.Held) > 0 && s.reclaimed() {
		s.Progress.Stage = 0
	}
}

// Leaks returns the addresses that the last try did not release.
func (p *Pod) Leaks() []Hold { return slices.Clone(p.pod.leaked) }
