package shim

import (
	"context"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	upkeepPeriod = time.Second
	// sweepEvery is how many of those pass between two sweeps of the cgroups.
	sweepEvery = 5
)

// upkeepLoop does what no call brings about.
func (s *Server) upkeepLoop(ctx context.Context) {
	var strays map[string]bool
	for round := 0; ; round++ {
		s.surveyAll()
		s.trim()
		if round%sweepEvery == 0 {
			strays = s.sweep(strays)
		}
		if !sleep(ctx, upkeepPeriod) {
			return
		}
	}
}

// trim drops records that have expired, and keeps the ledger within its limits.
func (s *Server) trim() {
	pods, now := s.ledger.Pods(), time.Now()
	for _, p := range pods {
		if p.Expired(now, s.cfg.Retention, s.cfg.Observe) {
			s.ledger.Drop(p)
		}
	}
	for _, p := range state.OverPodLimit(pods) {
		if s.ledger.Drop(p) {
			s.announce(p, state.Event{Kind: state.EventEvicted, Detail: "its record, as there are too many pods in the ledger"})
		}
	}
	for _, p := range state.OverTombstoneLimit(pods) {
		s.update(p.UID, (*state.Pod).EvictTombstones)
	}
}

// apiUID is the form of the API server's UIDs. It cannot speak for any other.
var apiUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// sweep finds pod cgroups that the ledger never knew. The kubelet makes a
// cgroup before anything else, so one is a stray only if its pod has no
// directory and a synced source does not list it, at two sweeps with a fresh
// read between them. It then gets a record as a gone pod, for the reclaimer.
func (s *Server) sweep(suspects map[string]bool) (strays map[string]bool) {
	api, local := s.rosters()
	if api == nil && local == nil || s.rootFault.get() != nil || s.runtimeFault.get() != nil {
		return nil
	}
	tree, err := s.cgroups()
	if err != nil {
		return nil // the reclaimer reports it, for each pod that it holds up
	}
	found, err := tree.Pods()
	if err != nil {
		s.log.Debug("cannot sweep the cgroups", zap.Error(err))
		return nil
	}
	dirs := s.openDirs()
	defer dirs.Close()
	// A slice's name has underscores for a UID's dashes, so it may be read back as another UID.
	known := map[string]bool{}
	for _, p := range s.ledger.Pods() {
		known[p.UID], known[strings.ReplaceAll(p.UID, "_", "-")] = true, true
	}
	strays = map[string]bool{}
	for uid := range found {
		if known[uid] || local == nil && !apiUID.MatchString(uid) || !s.sight(uid, dirs).Absent() {
			continue
		}
		switch {
		case !suspects[uid]:
			strays[uid] = true
		case s.track(uid):
			s.survey(uid, (*state.Pod).Stray)
		}
	}
	if len(strays) > 0 && s.api != nil {
		s.api.Refresh()
	}
	return strays
}
