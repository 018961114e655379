package state

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Policy is the operator's settings for reclaiming.
type Policy struct {
	// Observe has the plan reported, and not carried out.
	Observe bool
	// KeepVolumes spares a terminal pod's volumes until it is gone.
	KeepVolumes bool
	// Grace is how long an inactive pod is left to the kubelet. Retention is how
	// long a gone pod's record is kept.
	Grace, Retention time.Duration
}

// Action is one way to give something back. It is stored and counted by this name.
type Action string

// Each action has a rule below, and an executor in package reclaim.
const (
	StopSandboxes   Action = "sandboxes"
	RemoveRecords   Action = "containers"
	RemoveRemnants  Action = "remnants"
	ClearDirectory  Action = "directory"
	TearDownVolumes Action = "volumes"
	RemoveCgroup    Action = "cgroup"
)

// Holding is one thing that a pod holds.
type Holding struct {
	// Name is for the operator, as in "csi volume data".
	Name string
	// Mounted and Foreign are a volume's. Only the kubelet can tear down a foreign one.
	Mounted, Foreign bool
	// Kept says why it must stay, whatever else is given back.
	Kept string
	// SharedWith names an active pod that is in the same cgroup.
	SharedWith string
}

func (h Holding) releasable() bool { return !h.Foreign && h.Kept == "" }

// whyStuck is empty if the proxy can give it back, or nobody needs to hurry.
func (h Holding) whyStuck() string {
	return cmp.Or(h.Kept, when(h.Foreign && h.Mounted, "only the kubelet can unmount it"))
}

// Holdings is what was found for each action to give back. An action that has
// no entry was not looked for, or the look failed.
type Holdings map[Action][]Holding

// Hold is something that is not given back, and why.
type Hold struct{ What, Why string }

func (h Hold) String() string { return h.What + ": " + h.Why }

// rule is when an action may be taken on an inactive pod.
type rule struct {
	action Action
	// owed reports whether the pod has to give this back at all.
	owed func(*pod) bool
	// wait says why not now, or is empty. It may read the holdings of this rule and the earlier ones.
	wait func(*pod, Policy, Holdings) string
}

func always(*pod) bool                    { return true }
func never(*pod, Policy, Holdings) string { return "" }

var rules = []rule{
	{StopSandboxes, always, never},
	// A finished pod that still exists keeps its records, for its logs.
	{RemoveRecords, func(p *pod) bool { return p.gone() || p.APIPhase == PodFailed && p.APIReason == "Evicted" }, func(p *pod, _ Policy, _ Holdings) string {
		// A removal stops the sandbox too, and two stops at once may both fail.
		return when(slices.ContainsFunc(p.calls, func(c call) bool { return c.Task != nil && c.Verb == Stop }), "a sandbox is being stopped")
	}},
	{RemoveRemnants, always, never},
	{ClearDirectory, (*pod).deleted, never},
	{TearDownVolumes, (*pod).owned, func(p *pod, policy Policy, h Holdings) string {
		remnants, known := h[RemoveRemnants]
		return cmp.Or(p.whyKubeletKeeps(),
			when(policy.KeepVolumes && !p.gone(), "kept by --keep-terminated-pod-volumes"),
			when(!known || len(remnants) > 0, "a task of the pod may still use it"))
	}},
	{RemoveCgroup, always, func(p *pod, _ Policy, h Holdings) string {
		volumes, known := h[TearDownVolumes]
		why := cmp.Or(p.whyKubeletKeeps(),
			when(p.owned() && !known, "a volume may still be mounted"),
			when(p.owned() && slices.ContainsFunc(volumes, func(v Holding) bool { return v.Mounted }), "a volume is still mounted"))
		for _, cgroup := range h[RemoveCgroup] {
			why = cmp.Or(why, when(cgroup.SharedWith != "", "the active pod "+cgroup.SharedWith+" shares it"))
		}
		return why
	}},
}

// The kubelet may run a static pod again whenever it restarts.
func (p *pod) whyKubeletKeeps() string {
	return when(p.static() && !p.gone(), "a static pod's is the kubelet's until the pod is gone")
}

// Actions lists those that a plan may have, in the order in which to look and to act.
func Actions() (actions []Action) {
	for _, r := range rules {
		actions = append(actions, r.action)
	}
	return actions
}

// Owes reports whether the pod, once inactive, has to give back what this action takes.
func (p *Pod) Owes(action Action) bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.action == action && r.owed(&p.pod) })
}

// Plan returns what may be reclaimed now, and why the rest may not.
//
// An action is planned once even if nothing was found for it, as not all shows:
// a sandbox whose pause process has died keeps its address, and a slice may
// outlast its folder. Observe mode gets the same plan, as if each action succeeded.
func (p *Pod) Plan(policy Policy, holdings Holdings) (actions []Action, holds []Hold) {
	pod := &p.pod
	if why := pod.whyUntouchable(); why != "" {
		return nil, []Hold{{"everything", why}}
	}
	holdings = maps.Clone(holdings)
	for _, r := range rules {
		found, known := holdings[r.action]
		if !r.owed(pod) {
			continue
		}
		why := cmp.Or(when(!known, "not known"), r.wait(pod, policy, holdings))
		due := !slices.Contains(pod.Progress.Done, r.action)
		for _, h := range found {
			switch {
			case h.whyStuck() != "":
				holds = append(holds, Hold{h.Name, h.whyStuck()})
			case !h.Foreign && why != "":
				holds = append(holds, Hold{h.Name, why})
			case !h.Foreign:
				due = true
			}
		}
		if !known {
			holds = append(holds, Hold{string(r.action), why})
		}
		if due && why == "" {
			actions = append(actions, r.action)
			if policy.Observe {
				holdings[r.action] = slices.DeleteFunc(slices.Clone(found), Holding.releasable)
			}
		}
	}
	return actions, holds
}

const bypassingKubelet = "a kubelet may be running that does not call the proxy"

func (p *pod) whyUntouchable() string {
	switch r := p.newest((*Record).isMissing); {
	case r != nil:
		return ending(r)
	case p.running():
		if sidecar := p.lastSidecar(); sidecar != nil {
			return "sidecar " + sidecar.Name + " still runs, and only the kubelet stops it"
		}
		return "a container runs"
	case p.active():
		return "there is no proof that the pod is over"
	case p.bypassing():
		return bypassingKubelet
	}
	return ""
}

// lastSidecar returns a sidecar that runs on in a finished pod, if nothing else runs.
func (p *pod) lastSidecar() *Record {
	if _, finished := p.specVerdict(); !finished || p.has(func(r *Record) bool { return r.MayRun() && !slices.Contains(p.Spec.Sidecars, r.Name) }) {
		return nil
	}
	return p.newest((*Record).MayRun)
}
