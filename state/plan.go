package state

import (
	"cmp"
	"maps"
	"slices"
)

// Action is one way to give something back. It is stored and counted by this name.
type Action string

// Each action has an executor in package reconcile. All but the first are for an inactive pod, and have a rule below.
const (
	ReleaseAddresses Action = "addresses"
	StopSandboxes    Action = "sandboxes"
	RemoveRecords    Action = "containers"
	RemoveRemnants   Action = "remnants"
	ClearDirectory   Action = "directory"
	TearDownVolumes  Action = "volumes"
	RemoveCgroup     Action = "cgroup"
)

// Actions lists them all, in the order in which they are taken.
func Actions() []Action {
	return []Action{ReleaseAddresses, StopSandboxes, RemoveRecords, RemoveRemnants, ClearDirectory, TearDownVolumes, RemoveCgroup}
}

// Holding is one thing that a pod holds.
type Holding struct {
	// Name is for the operator, as in "csi volume data".
	Name string
	// Unseen means that nothing shows of it, and yet it may be there. A sandbox whose pause process
	// has died keeps its address, and a slice may outlast its folder. It is released once.
	Unseen bool
	// Mounted and Foreign are a volume's. Only the kubelet can tear down a foreign one.
	Mounted, Foreign bool
	// Unsafe says why it must stay, whatever else is given back.
	Unsafe string
	// SharedWith names an active pod that is in the same cgroup.
	SharedWith string
	// Attachment is an address's.
	Attachment *Attachment
}

func (h Holding) releasable() bool { return !h.Foreign && h.Unsafe == "" }
func (h Holding) seen() bool       { return !h.Unseen }

// Holdings is what was found for each action to give back. An action that has
// no entry was not looked for, or the look failed.
type Holdings map[Action][]Holding

// rule is when an action may be taken on an inactive pod.
type rule struct {
	action Action
	// owed reports whether the pod has to give this back at all.
	owed func(*pod) bool
	// wait says why not now. It may read the holdings of this rule and the earlier ones.
	wait func(*pod, Policy, Holdings) Hold
}

func always(*pod) bool                  { return true }
func never(*pod, Policy, Holdings) Hold { return noHold }

var rules = []rule{
	{StopSandboxes, always, never},
	{RemoveRecords, (*pod).losesRecords, func(p *pod, _ Policy, _ Holdings) Hold {
		// A removal stops the sandbox too, and two stops at once may both fail.
		stopping := slices.ContainsFunc(p.calls, func(c call) bool { return c.Task != nil && c.Verb == Stop })
		return when(stopping, because(InProgress, "a sandbox is being stopped"))
	}},
	{RemoveRemnants, always, never},
	{ClearDirectory, (*pod).deleted, never},
	{TearDownVolumes, (*pod).owned, func(p *pod, policy Policy, h Holdings) Hold {
		remnants, known := h[RemoveRemnants]
		return cmp.Or(p.whyKubeletKeeps(),
			when(policy.KeepVolumes && !p.gone(), because(VolumesKept, "kept by --keep-terminated-pod-volumes")),
			when(!known || len(remnants) > 0, because(InUse, "a task of the pod may still use it")))
	}},
	{RemoveCgroup, always, func(p *pod, _ Policy, h Holdings) Hold {
		volumes, known := h[TearDownVolumes]
		why := cmp.Or(p.whyKubeletKeeps(),
			when(p.owned() && !known, because(InUse, "a volume may still be mounted")),
			when(p.owned() && slices.ContainsFunc(volumes, func(v Holding) bool { return v.Mounted }), because(InUse, "a volume is still mounted")))
		for _, cgroup := range h[RemoveCgroup] {
			why = cmp.Or(why, when(cgroup.SharedWith != "", because(InUse, "the active pod "+cgroup.SharedWith+" shares it")))
		}
		return why
	}},
}

// A finished pod that still exists keeps its records, for its logs.
func (p *pod) losesRecords() bool {
	return p.gone() || p.APIPhase == PodFailed && p.APIReason == "Evicted"
}

// The kubelet may run a static pod again whenever it restarts.
func (p *pod) whyKubeletKeeps() Hold {
	return when(p.static() && !p.gone(), because(StaticPod, "a static pod's is the kubelet's until the pod is gone"))
}

func (p *pod) owed(yield func(rule) bool) {
	for _, r := range rules {
		if r.owed(p) && !yield(r) {
			return
		}
	}
}

// plan returns what may be reclaimed now, and why the rest may not. Observe mode gets the same plan, as if each action succeeded.
func (p *pod) plan(policy Policy, try Try) (actions []Action, holds []Hold) {
	if why := p.whyUntouchable(); why != noHold {
		return nil, []Hold{why}
	}
	holdings := maps.Clone(try.Holdings)
	for r := range p.owed {
		found, known := holdings[r.action]
		if !known {
			holds = append(holds, cmp.Or(try.failure(r.action), because(InProgress, "not known").on(string(r.action))))
			continue
		}
		why := r.wait(p, policy, holdings)
		due := !slices.Contains(p.Progress.Done, r.action) && !try.hasDone(r.action)
		for _, h := range found {
			switch {
			case h.Unsafe != "":
				holds = append(holds, because(Unsafe, h.Unsafe).on(h.Name))
			case h.Foreign && h.Mounted:
				holds = append(holds, because(KubeletMustUnmount, "only the kubelet can unmount it").on(h.Name))
			case h.Foreign || h.Unseen:
			case why != noHold:
				holds = append(holds, why.on(h.Name))
			default:
				due = true
			}
		}
		if due && why == noHold {
			actions = append(actions, r.action)
			if policy.Observe {
				holdings[r.action] = slices.DeleteFunc(slices.Clone(found), Holding.releasable)
			}
		}
	}
	return actions, holds
}

// unfinished returns the holds of an action that is still planned after a try.
func (try Try) unfinished(policy Policy, action Action) (holds []Hold) {
	if failure := try.failure(action); failure != noHold {
		return []Hold{failure}
	}
	for _, h := range try.Holdings[action] {
		if h.releasable() && h.seen() {
			holds = append(holds, cmp.Or(when(policy.Observe, observeHold), because(InProgress, "it is still there")).on(h.Name))
		}
	}
	if len(holds) == 0 && !policy.Observe {
		return []Hold{because(InProgress, "being reclaimed").on(string(action))}
	}
	return holds
}
