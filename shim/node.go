package shim

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

// observer looks at the node as it concerns one pod.
type observer func(uid string) state.Observation

// lookAtNode begins a round of looks, which done ends.
func (s *Server) lookAtNode() (_ observer, done func()) {
	dirs, _ := kubelet.OpenDirs(s.cfg.KubeletRoot) // nil proves nothing of any pod, and refreshAll reports it
	process := s.kubelet.Look()
	return func(uid string) state.Observation {
		node := state.Observation{Boot: kubelet.BootID(), Dir: dirs.Look(uid), Kubelet: process}
		if !node.Dir.Found() && process.UsesRoot {
			node.Kubelet = s.kubelet.Look() // it may have ended since the round began
		}
		api, local := s.rosters()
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
func (s *Server) rosters() (api, local *kubelet.Roster) {
	if s.api != nil {
		api, _ = s.api.Roster()
	}
	local, _ = s.podsAPI.Roster()
	return api, local
}

// refresh returns the pod as it is after a look, at little cost if nothing has changed.
func (s *Server) refresh(p *state.Pod, observe observer) *state.Pod {
	if p.Knows(observe(p.UID())) {
		return p
	}
	if now, _ := s.step(p.UID(), state.Tick{}); now != nil {
		return now
	}
	return p
}

// sourceChanged is told of one pod, or with "" of all. A pod that a source
// lists gets a record: it holds a cgroup and volumes before CRI hears of it.
func (s *Server) sourceChanged(changed string) {
	api, local := s.rosters()
	for _, roster := range []*kubelet.Roster{api, local} {
		if roster == nil {
			continue
		}
		for uid, l := range roster.Pods {
			if (changed == "" || changed == uid) && !l.Mirror && s.track(uid) && changed == "" {
				s.step(uid, state.Tick{})
			}
		}
	}
	if changed == "" {
		s.refreshAll()
	} else {
		s.step(changed, state.Tick{})
	}
}

// refreshAll looks at every pod, and reports a kubelet root that cannot be right.
func (s *Server) refreshAll() {
	observe, done := s.look()
	defer done()
	s.unrecognised.Store(observe("").Kubelet.State == state.KubeletUnknown)
	var running, found bool
	for _, p := range s.ledger.Pods() {
		if p.IsHistory() {
			continue
		}
		if pod := s.refresh(p, observe).Summary(); pod.Origin != "" && pod.Running && !pod.Gone {
			running, found = true, found || observe(pod.UID).Dir.Found()
		}
	}
	dirs, err := kubelet.OpenDirs(s.cfg.KubeletRoot)
	if dirs.Close(); err == nil && running && !found {
		err = fmt.Errorf("none of the kubelet's running pods has a directory under %s", s.cfg.KubeletRoot)
	}
	// A missing root is no news on a node where no kubelet runs pods.
	if s.rootFault.set(err); err != nil && running && !s.rootWarned.Swap(true) {
		s.log.Warn("check --kubelet-root: no pod's deletion is seen there, and no volume is reclaimed", zap.Error(err))
	} else if err == nil {
		s.rootWarned.Store(false)
	}
}
