package observe

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

// Looker looks at the node as it concerns one pod.
type Looker func(uid string) state.Observation

// lookAtNode begins a round of looks, which done ends.
func (o *Observer) lookAtNode() (_ Looker, done func()) {
	dirs, _ := kubelet.OpenDirs(o.cfg.KubeletRoot) // nil proves nothing of any pod, and RefreshAll reports it
	process := o.Kubelet.Look()
	return func(uid string) state.Observation {
		node := state.Observation{Boot: kubelet.BootID(), Dir: dirs.Look(uid), Kubelet: process}
		if !node.Dir.Found() && process.UsesRoot {
			node.Kubelet = o.Kubelet.Look() // it may have ended since the round began
		}
		api, local := o.rosters()
		if api != nil {
			node.NodeUID, node.API = api.ID, api.Pods[uid]
		}
		if local != nil {
			node.PodsAPISynced, node.PodsAPI = true, local.Pods[uid]
		}
		return node
	}, dirs.Close
}

// rosters returns what the two sources list. One that is not synced is nil.
func (o *Observer) rosters() (api, local *kubelet.Roster) {
	if o.API != nil {
		api, _ = o.API.Roster()
	}
	local, _ = o.PodsAPI.Roster()
	return api, local
}

// Refresh returns the pod as it is after a look, at little cost if nothing has changed.
func (o *Observer) Refresh(p *state.Pod, look Looker) *state.Pod {
	if p.Knows(look(p.UID())) {
		return p
	}
	if now, _ := o.Step(p.UID(), state.Tick{}); now != nil {
		return now
	}
	return p
}

// SourceChanged is told of one pod, or with "" of all. A pod that a source
// lists gets a record: it holds a cgroup and volumes before CRI hears of it.
func (o *Observer) SourceChanged(changed string) {
	api, local := o.rosters()
	for _, roster := range []*kubelet.Roster{api, local} {
		if roster == nil {
			continue
		}
		for uid, l := range roster.Pods {
			if (changed == "" || changed == uid) && !l.Mirror && o.Track(uid) && changed == "" {
				o.Step(uid, state.Tick{})
			}
		}
	}
	if changed == "" {
		o.RefreshAll()
	} else {
		o.Step(changed, state.Tick{})
	}
}

// RefreshAll looks at every pod, and reports a kubelet root that cannot be right.
func (o *Observer) RefreshAll() {
	look, done := o.Look()
	defer done()
	o.Unrecognised.Store(look("").Kubelet.State == state.KubeletUnknown)
	var running, found bool
	for _, p := range o.Ledger.Live() {
		if p = o.Refresh(p, look); found {
			continue
		}
		if pod := p.Summary(); pod.Origin != "" && pod.Running && !pod.Gone {
			running, found = true, look(pod.UID).Dir.Found()
		}
	}
	dirs, err := kubelet.OpenDirs(o.cfg.KubeletRoot)
	if dirs.Close(); err == nil && running && !found {
		err = fmt.Errorf("none of the kubelet's running pods has a directory under %s", o.cfg.KubeletRoot)
	}
	// A missing root is no news on a node where no kubelet runs pods.
	if o.RootFault.Set(err); err != nil && running && !o.rootWarned.Swap(true) {
		o.log.Warn("check --kubelet-root: no pod's deletion is seen there, and no volume is reclaimed", zap.Error(err))
	} else if err == nil {
		o.rootWarned.Store(false)
	}
}
