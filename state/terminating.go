package state

import (
	"fmt"
	"slices"
	"time"
)

// terminating is a deletion that the API server has begun.
type terminating struct {
	Since      time.Time `json:"since"`
	Deadline   time.Time `json:"deadline"`
	Finalizers []string  `json:"finalizers,omitempty"`
	// Seen is Since by this node's clock, or later.
	Seen time.Time `json:"seen"`
	// BeforeEnd means that the pod had not ended by then.
	BeforeEnd bool `json:"beforeEnd,omitempty"`
}

// isOverdue counts the grace period on one clock, as the API server's may be behind.
func (t terminating) isOverdue(now time.Time) bool { return now.Sub(t.Seen) >= t.grace() }

func (t terminating) grace() time.Duration { return t.Deadline.Sub(t.Since) }

// Terminating is a pod that has been deleted, and that the API server still has.
type Terminating struct {
	// Deadline is the end of its grace period.
	Since, Deadline time.Time
	WaitsFor        []Wait
}

// Wait is something that keeps a pod Terminating.
type Wait struct {
	Code WaitCode
	// Subject is a container, a volume or a finalizer. Detail is the whole in words.
	Subject, Detail string
}

// WaitCode is part of the admin API.
type WaitCode string

// The reference page explains each.
const (
	WaitHook      WaitCode = "Hook"
	WaitStop      WaitCode = "Stop"
	WaitMount     WaitCode = "Mount"
	WaitFinalizer WaitCode = "Finalizer"
	WaitKubelet   WaitCode = "Kubelet"
)

// observeDeletion keeps the first time, as each further deletion of the pod moves the API server's.
func (s *step) observeDeletion(api *Listing) {
	t := &s.Terminating
	switch {
	case api.Deletion.Since.IsZero():
		*t = terminating{}
		return
	case t.Since.IsZero():
		t.Since, t.Seen, t.BeforeEnd = api.Deletion.Since, s.now, !api.Phase.Terminal()
		s.note("terminating", fmt.Sprint("with a grace period of ", api.Deletion.Deadline.Sub(t.Since)))
	}
	t.Deadline, t.Finalizers = api.Deletion.Deadline, api.Finalizers
}

// Terminating returns nil unless the pod is. mounts names its mounted volumes, and is called only once those can matter.
func (p *Pod) Terminating(mounts func() []string) *Terminating {
	pod := &p.pod
	if pod.Terminating.Since.IsZero() || pod.gone() {
		return nil
	}
	waits := pod.stopWaits()
	if len(waits) == 0 && !pod.running() {
		for _, name := range mounts() {
			waits = append(waits, Wait{WaitMount, name, "the unmount of " + name})
		}
	}
	switch kubelet := pod.node.Kubelet.State; {
	case len(waits) == 0 && len(pod.Terminating.Finalizers) > 0 && pod.APIPhase.Terminal():
	case kubelet == KubeletStopped:
		waits = append(waits, Wait{WaitKubelet, "", "the kubelet, which is not running"})
	case len(waits) == 0:
		waits = append(waits, Wait{WaitKubelet, "", "the kubelet, for a reason that is not known"})
	}
	for _, name := range pod.Terminating.Finalizers {
		waits = append(waits, Wait{WaitFinalizer, name, "the finalizer " + name})
	}
	return &Terminating{pod.Terminating.Since, pod.Terminating.Deadline, waits}
}

// stopWaits follows the kubelet: a container's hook, then its stop, and the sandbox's after them all.
// A hook that sleeps or calls HTTP makes no CRI call, so the sign of any is that the stop has not come.
func (p *pod) stopWaits() (waits []Wait) {
	hooked := func(r *Record) bool {
		waitsItsTurn := p.isSidecar(r) && p.has(func(o *Record) bool { return o.MayRun() && p.isMain(o) })
		return p.Spec != nil && p.node.Kubelet.State == KubeletConnected && slices.Contains(p.Spec.PreStop, r.Name) && !waitsItsTurn
	}
	for r := range p.all {
		switch {
		case !r.MayRun():
		case r.cause == ownExit && hooked(r):
			waits = append(waits, Wait{WaitHook, r.Name, "the " + when(slices.Contains(p.Spec.PostStart, r.Name), "postStart or ") + "preStop hook of container " + r.Name})
		case r.cause == ownExit:
			waits = append(waits, Wait{WaitKubelet, r.Name, "the kubelet to stop container " + r.Name})
		default:
			waits = append(waits, Wait{WaitStop, r.Name, "container " + r.Name + " to stop"})
		}
	}
	// The kubelet reports a terminal phase only once that stop has succeeded.
	if sandbox := p.newestSandbox(); len(waits) == 0 && sandbox != nil && sandbox.cause != ownExit && !sandbox.Lost() && !sandbox.tornDown && !p.APIPhase.Terminal() {
		return []Wait{{WaitStop, "", "its sandbox to stop, which takes the network plugin"}}
	}
	return waits
}
