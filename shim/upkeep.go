package shim

import (
	"context"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	upkeepPeriod = time.Second
	// sweepEvery is how many of those pass between two sweeps of the cgroups.
	sweepEvery = 5
)

// upkeepLoop does what no call brings about.
func (s *Server) upkeepLoop(ctx context.Context) {
	var suspects map[string]bool
	for round := 0; ; round++ {
		s.refreshAll()
		s.tick(ctx)
		if round%sweepEvery == 0 {
			suspects = s.sweep(suspects)
		}
		if !sleep(ctx, upkeepPeriod) {
			return
		}
	}
}

// archiveLoop begins after a pause, so that the first calls do not compete with the reading of the archive.
func (s *Server) archiveLoop(ctx context.Context) {
	logFailure := rate.Sometimes{Interval: time.Minute}
	for sleep(ctx, upkeepPeriod) {
		if err := s.ledger.Archive(ctx, s.cfg.Retention, s.announceEviction); err != nil {
			logFailure.Do(func() { s.log.Warn("gone pods stay in memory, as the archive fails", zap.Error(err)) })
		}
	}
}

// addressLoop gives a turn to each pod that may have leaked an address, unless one is coming after a failure.
func (s *Server) addressLoop(ctx context.Context) {
	for s.cfg.CNICacheDir != "" && sleep(ctx, upkeepPeriod) {
		pods, err := s.addresses.Sweep()
		if err != nil {
			s.log.Debug("cannot sweep CNI's cache", zap.Error(err)) // the reclaimer reports it, for each pod that it holds up
		}
		for _, p := range pods {
			if len(p.Leaks()) == 0 {
				s.reclaimer.Queue.Add(p.UID())
			}
		}
	}
}

// tick lets time pass for the pods, and keeps the ledger within its limits.
func (s *Server) tick(ctx context.Context) {
	pods, now := s.ledger.Pods(), time.Now()
	var questions []question
	for _, p := range pods {
		if p.Expired(s.reclaimer.Policy, now) {
			s.ledger.Drop(p)
		} else if p.NeedsTick() {
			_, effects := s.step(p.UID(), state.Tick{})
			for _, r := range effects.Ask {
				questions = append(questions, s.statusOf(p.UID(), r))
			}
		}
		if !p.IsHistory() && !s.cfg.Observe {
			questions = append(questions, s.repair(p)...)
			if p.Shields() {
				s.step(p.UID(), state.Shielded{})
			}
		}
	}
	for _, p := range state.OverPodLimit(pods) {
		if s.ledger.Drop(p) {
			s.announceEviction(p)
		}
	}
	for _, p := range state.OverTombstoneLimit(pods) {
		s.step(p.UID(), state.TombstonesEvicted{})
	}
	_ = s.ask(ctx, briefly, questions) // the next round asks again
}

// repair keeps a pod from hanging. What takes a call to the runtime is returned.
func (s *Server) repair(p *state.Pod) (calls []question) {
	repairs := p.Repairs()
	for i, status := range repairs.NeverStarted {
		repairs.NeverStarted[i] = cri.NeverStarted(status, p.Summary().Identity, time.Now())
	}
	if len(repairs.NeverStarted) > 0 {
		s.step(p.UID(), state.NeverStarted{Statuses: repairs.NeverStarted})
	}
	for _, r := range repairs.Discard {
		calls = append(calls, question{topic{id: r.ID}, func(ctx context.Context) error {
			return s.driveOwn(ctx, p, state.Call{Verb: state.Remove, Discard: true}, r)
		}})
	}
	return calls
}

// sweep finds pod cgroups that the ledger never knew and that the node disowns, at
// two sweeps with a fresh read between them. Each gets a record, for the reclaimer.
func (s *Server) sweep(earlier map[string]bool) (suspects map[string]bool) {
	if api, local := s.rosters(); api == nil && local == nil || s.rootFault.get() != nil || s.runtimeFault.get() != nil {
		return nil
	}
	tree, err := s.cgroups()
	if err != nil {
		return nil // the reclaimer reports it, for each pod that it holds up
	}
	found, err := tree.Pods()
	if err != nil {
		s.log.Debug("cannot sweep the cgroups", zap.Error(err))
	}
	// A slice's name has underscores for a UID's dashes, so it may be read back as another UID.
	for _, p := range s.ledger.Pods() {
		delete(found, p.UID())
		delete(found, strings.ReplaceAll(p.UID(), "_", "-"))
	}
	observe, done := s.look()
	defer done()
	suspects = map[string]bool{}
	for uid := range found {
		switch {
		case !observe(uid).Disowns(uid) || s.ledger.MayHaveArchived(archive.Key(uid)):
		case !earlier[uid]:
			suspects[uid] = true
		case s.track(uid):
			s.step(uid, state.Orphaned{})
		}
	}
	if len(suspects) > 0 && s.api != nil {
		s.api.Refresh()
	}
	return suspects
}
