package shim

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

// openDirs returns nil, which proves nothing of any pod, if the kubelet's root
// is not there. surveyAll reports that.
func (s *Server) openDirs() *kubelet.Dirs {
	dirs, _ := kubelet.OpenDirs(s.cfg.KubeletRoot)
	return dirs
}

// rosters returns what the two sources list. One that is not synced is nil.
func (s *Server) rosters() (api, local *kubelet.Roster) {
	if s.api != nil {
		api, _ = s.api.Roster()
	}
	local, _ = s.podsAPI.Roster()
	return api, local
}

func (s *Server) sight(uid string, dirs *kubelet.Dirs) state.Sight {
	sight := state.Sight{Dir: dirs.Look(uid)}
	api, local := s.rosters()
	if api != nil {
		sight.Roster, sight.API = api.ID, api.Pods[uid]
	}
	if local != nil {
		sight.Local = local.Pods[uid]
	}
	return sight
}

// survey is update, with a look at the pod's directory and sources before the
// change, and again after it, since the change may have begun a new life.
func (s *Server) survey(uid string, change func(*state.Pod)) *state.Pod {
	dirs := s.openDirs()
	defer dirs.Close()
	return s.update(uid, func(p *state.Pod) {
		sight := s.sight(uid, dirs)
		p.Survey(sight)
		change(p)
		if !p.Surveyed(sight) {
			p.Survey(sight)
		}
	})
}

// resurvey returns the pod as it is after a look, at little cost if nothing has changed.
func (s *Server) resurvey(p *state.Pod, dirs *kubelet.Dirs) *state.Pod {
	if p.Surveyed(s.sight(p.UID, dirs)) {
		return p
	}
	return s.update(p.UID, func(p *state.Pod) { p.Survey(s.sight(p.UID, dirs)) })
}

// trackListed gives a record to each pod that a source lists: it holds a
// cgroup and volumes before CRI hears of it.
func (s *Server) trackListed(only string) {
	api, local := s.rosters()
	for _, roster := range []*kubelet.Roster{api, local} {
		if roster == nil {
			continue
		}
		listings := roster.Pods
		if only != "" {
			listings = map[string]*state.Listing{only: roster.Pods[only]}
		}
		for uid, l := range listings {
			if l != nil && !l.Mirror {
				s.track(uid)
			}
		}
	}
}

// sourceChanged is told of one pod, or with "" of all.
func (s *Server) sourceChanged(uid string) {
	s.trackListed(uid)
	if uid == "" {
		s.surveyAll()
	} else {
		s.survey(uid, func(*state.Pod) {})
	}
}

func (s *Server) kubeletDeleted(uid string) {
	s.survey(uid, func(p *state.Pod) { p.Deleted("the kubelet has dropped it") })
}

// surveyAll looks at every pod, and reports a kubelet root that cannot be right.
func (s *Server) surveyAll() {
	dirs, err := kubelet.OpenDirs(s.cfg.KubeletRoot)
	var running, housed bool
	for _, p := range s.ledger.Pods() {
		dirs := dirs
		if p.Gone() && p.Reclaimed() {
			dirs = nil // these are most of the ledger, and a call will tell if one returns
		}
		if p = s.resurvey(p, dirs); p != nil && p.Origin != "" && p.Runs() && !p.Gone() {
			running, housed = true, housed || p.Housed()
		}
	}
	dirs.Close()
	if err == nil && running && !housed {
		err = fmt.Errorf("none of the kubelet's running pods has a directory under %s", s.cfg.KubeletRoot)
	}
	// A missing root is no news on a node where no kubelet runs pods.
	if s.rootFault.set(err); err != nil && running && !s.rootWarned.Swap(true) {
		s.log.Warn("check --kubelet-root: no pod's deletion is seen there, and no volume is reclaimed", zap.Error(err))
	} else if err == nil {
		s.rootWarned.Store(false)
	}
}
