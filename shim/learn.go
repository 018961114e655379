package shim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// askWait bounds the proxy's own questions to the runtime within one call.
	// What is not answered by then is asked again at the next list.
	askWait = 2 * time.Second
	// askAtOnce bounds how many of them are in flight for that call.
	askAtOnce = 8
)

// update changes a pod, and logs, counts and posts the decisions that follow.
func (s *Server) update(uid string, change func(*state.Pod)) *state.Pod {
	p, news := s.ledger.Update(uid, time.Now(), change)
	for _, e := range news {
		if slices.Contains(state.Decisions, e.Kind) {
			s.announce(p, e)
		}
	}
	if p != nil && !p.Progress.Since.IsZero() && !p.Reclaimed() {
		s.wakeReclaimer()
	}
	return p
}

func (s *Server) announce(p *state.Pod, e state.Event) {
	s.metrics.decided(e.Kind)
	s.log.Info(string(e.Kind), zap.Stringer("pod", p), zap.String("uid", p.UID), zap.String("detail", e.Detail), zap.String("mode", s.mode()))
	if s.api == nil || s.cfg.Observe || !p.Owned() {
		return
	}
	switch e.Kind {
	case state.EventRefused:
		s.api.Event(p.Namespace, p.Name, p.UID, "Warning", "RunRefused", "Refused "+e.Detail)
	case state.EventLost:
		s.api.Event(p.Namespace, p.Name, p.UID, "Normal", "RecordRestored", "Restored from the ledger: "+e.Detail)
	}
}

// track reports whether the pod has, or has been given, a record.
func (s *Server) track(uid string) bool {
	if uid == "" {
		return false
	}
	err := s.ledger.Track(uid, time.Now())
	if err != nil {
		s.logUntracked.Do(func() {
			s.metrics.decided(state.EventEvicted)
			s.log.Warn("a pod is forwarded with no protection", zap.Error(err))
		})
	}
	return err == nil
}

// askContext leaves the caller at least half of its own time.
func askContext(ctx context.Context) (context.Context, context.CancelFunc) {
	wait := askWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, wait)
}

// ask puts questions to the runtime in parallel, and returns the first failure.
func ask(ctx context.Context, questions []func(context.Context) error) error {
	if len(questions) == 0 {
		return nil
	}
	ctx, cancel := askContext(ctx)
	defer cancel()
	if len(questions) == 1 {
		return questions[0](ctx)
	}
	var group errgroup.Group
	group.SetLimit(askAtOnce)
	for _, question := range questions {
		group.Go(func() error { return question(ctx) })
	}
	return group.Wait()
}

// reread returns the question of how a known record stands. NotFound is an
// answer: it is the only proof that a record is lost.
func (s *Server) reread(uid string, r *state.Record) func(context.Context) error {
	return func(ctx context.Context) error {
		now, err := s.runtime.Status(ctx, r.Kind, r.ID)
		switch {
		case cri.IsNotFound(err):
			s.update(uid, func(p *state.Pod) { p.Lose(r.ID) })
		case err != nil:
			return err
		default:
			s.update(uid, func(p *state.Pod) { p.Read(r, now.Reading) })
		}
		return nil
	}
}

// refresh rereads the chosen records of a pod. After a failure the ledger
// stays as it was, which is the best that is known.
func (s *Server) refresh(ctx context.Context, p *state.Pod, chosen func(*state.Record) bool) {
	var questions []func(context.Context) error
	for r := range p.All {
		if chosen(r) {
			questions = append(questions, s.reread(p.UID, r))
		}
	}
	_ = ask(ctx, questions)
}

func unfinished(r *state.Record) bool { return !r.Lost && r.State != state.Exited }

// adopt takes in a record that the ledger does not know. sandboxID is a container's.
func (s *Server) adopt(ctx context.Context, kind state.Kind, id, sandboxID string) error {
	var pod *state.Pod
	if kind == state.Container {
		if pod, _ = s.ledger.Record(state.Sandbox, sandboxID); pod == nil {
			err := s.adopt(ctx, state.Sandbox, sandboxID, "")
			if pod, _ = s.ledger.Record(state.Sandbox, sandboxID); pod == nil {
				return err
			}
		}
	}
	found, err := s.runtime.Status(ctx, kind, id)
	switch {
	case cri.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case kind == state.Container:
		found.SandboxID = strings.Clone(sandboxID) // it came from a scan
		s.update(pod.UID, func(p *state.Pod) { p.Adopt(found.Record, nil) })
	case s.track(found.Identity.UID):
		s.survey(found.Identity.UID, func(p *state.Pod) { p.Adopt(found.Record, found.Identity) })
	}
	return nil
}

// find resolves the id in a request. A record that was made behind the proxy's
// back since the last list is adopted first.
func (s *Server) find(ctx context.Context, kind state.Kind, id string) (*state.Pod, *state.Record) {
	p, r := s.ledger.Resolve(kind, id)
	if r == nil && id != "" {
		ctx, cancel := askContext(ctx)
		defer cancel()
		if s.relist(ctx, kind, cri.Filter{ID: id}) == nil {
			p, r = s.ledger.Resolve(kind, id)
		}
	}
	return p, r
}

// glimpsed takes in a status that is passing by, if it differs from asked,
// the record as the ledger had it before the runtime answered.
func (s *Server) glimpsed(uid string, asked *state.Record, g cri.Glimpse) {
	if asked.ID != g.ID || asked.State == g.State && asked.ExitCode == g.ExitCode && !asked.Unsettled() {
		return
	}
	if now, err := g.Decode(asked.Kind); err == nil {
		s.update(uid, func(p *state.Pod) { p.Read(asked, now.Reading) })
	}
}

// refreshPod brings all of a pod's records up to date, or fails.
func (s *Server) refreshPod(ctx context.Context, uid string) error {
	if err := s.relist(ctx, state.Sandbox, cri.PodFilter(uid)); err != nil {
		return err
	}
	p := s.ledger.Pod(uid)
	if p == nil {
		return nil
	}
	var errs []error
	for r := range p.All {
		if r.Kind != state.Sandbox {
			continue
		}
		if !p.Owned() { // it need not carry the kubelet's label
			errs = append(errs, s.reread(uid, r)(ctx))
		}
		errs = append(errs, s.relist(ctx, state.Container, cri.Filter{SandboxID: r.ID}))
	}
	return errors.Join(errs...)
}
