package shim

import (
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/state"
)

// announce logs, counts and posts a decision.
func (s *Server) announce(p *state.Pod, e state.Event) {
	s.metrics.decision(e.Kind).Inc()
	pod := p.Summary()
	if e.Kind == state.EventReclaimed && !s.cfg.Observe {
		s.metrics.reclaimedPods(pod.GaveBack).Inc()
	}
	s.logAbout(p, string(e.Kind), zap.String("detail", e.Detail), zap.String("mode", s.mode()))
	switch {
	case s.api == nil || s.cfg.Observe || s.cfg.NoPodEvents || !pod.Owned:
	case e.Kind == state.EventRefused:
		s.api.Event(pod.Namespace, pod.Name, pod.UID, "Warning", "RunRefused", "Refused "+e.Detail)
	case e.Kind == state.EventLost && !pod.Reported:
		s.api.Event(pod.Namespace, pod.Name, pod.UID, "Normal", "RecordRestored", "Restored from the ledger: "+e.Detail)
	}
}

func (s *Server) announceEviction(p *state.Pod) {
	s.announce(p, state.Event{Kind: state.EventEvicted, Detail: "its record, as there are too many pods in the ledger"})
}

func (s *Server) announceIncident(p *state.Pod, in state.Incident) {
	s.metrics.incident(in.Harm, in.Prevented).Inc()
	s.logAbout(p, string(in.Harm), zap.Bool("prevented", in.Prevented), zap.String("detail", in.Detail))
}

func (s *Server) announceExit(p *state.Pod, r state.Record) {
	code, reason, _ := r.Result()
	fields := []zap.Field{zap.String("container", r.Name), zap.Int32("exitCode", code), zap.String("reason", reason)}
	if r.StartedAt != 0 && r.FinishedAt >= r.StartedAt {
		fields = append(fields, zap.Duration("ran", time.Duration(r.FinishedAt-r.StartedAt).Round(time.Millisecond)))
	}
	if r.StoppedBy() != "" {
		fields = append(fields, zap.String("stoppedBy", r.StoppedBy()))
	}
	s.logAbout(p, "exited", fields...)
	s.logs.Keep(p, r)
}

func (s *Server) logAbout(p *state.Pod, message string, fields ...zap.Field) {
	s.log.Info(message, append([]zap.Field{zap.Stringer("pod", p), zap.String("uid", p.UID())}, fields...)...)
}
