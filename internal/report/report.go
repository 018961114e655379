// Package report logs and counts what befalls pods, and what the proxy does about it.
package report

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/cri-ledger/cri-ledger/internal/logtail"
	"github.com/cri-ledger/cri-ledger/state"
)

// Reporter is safe for concurrent use.
type Reporter struct {
	Log      *zap.Logger
	Registry *prometheus.Registry

	mode      string
	tails     *logtail.Keeper
	untracked rate.Sometimes

	decisions, incidents, failures, givenBack, reclaimed *prometheus.CounterVec
}

var (
	outcomes = map[bool]string{true: "prevented", false: "happened"}
	results  = map[bool]string{true: "given_back", false: "already_gone"}
)

// New returns a Reporter whose series all begin at zero.
func New(log *zap.Logger, mode string, tails *logtail.Keeper) *Reporter {
	r := &Reporter{Log: log, Registry: prometheus.NewRegistry(), mode: mode, tails: tails, untracked: rate.Sometimes{Interval: time.Minute}}
	r.decisions = r.Counter("decisions_total", "Decisions taken, or in observe mode those that would have been.", "decision")
	r.incidents = r.Counter("incidents_total", "Second runs and wrong results that were prevented, or that happened.", "kind", "outcome")
	r.failures = r.Counter("reclaim_failures_total", "Tries at a step of reclaiming that failed.", "step")
	r.givenBack = r.Counter("given_back_total", "Things that were there until the proxy released them.", "step")
	r.reclaimed = r.Counter("reclaimed_pods_total", "Pods that came to hold nothing, by whether the proxy had anything to give back.", "result")
	for _, kind := range state.Decisions() {
		r.decisions.WithLabelValues(label(kind))
	}
	for _, action := range state.Actions() {
		r.failures.WithLabelValues(label(action))
		r.givenBack.WithLabelValues(label(action))
	}
	for either, outcome := range outcomes {
		r.reclaimed.WithLabelValues(results[either])
		r.incidents.WithLabelValues(label(state.SecondRun), outcome)
		r.incidents.WithLabelValues(label(state.WrongResult), outcome)
	}
	return r
}

// Counter adds one to the Registry.
func (r *Reporter) Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(r.Registry).NewCounterVec(prometheus.CounterOpts{Namespace: "cri_ledger", Name: name, Help: help}, labels)
}

func label[T ~string](words T) string { return strings.ReplaceAll(string(words), " ", "_") }

// Step reports what a step has found and decided.
func (r *Reporter) Step(p *state.Pod, effects state.Effects) {
	for _, exit := range effects.Exits {
		r.exited(p, exit)
	}
	if effects.Reclaimed {
		r.reclaimed.WithLabelValues(results[p.Summary().GaveBack]).Inc()
	}
	for _, e := range effects.Decisions {
		r.decided(p, e.Kind, e.Detail)
	}
	for _, in := range effects.Incidents {
		r.incidents.WithLabelValues(label(in.Harm), outcomes[in.Prevented]).Inc()
		r.Log.Info(string(in.Harm), about(p, zap.Bool("prevented", in.Prevented), zap.String("detail", in.Detail))...)
	}
}

func (r *Reporter) decided(p *state.Pod, kind state.EventKind, detail string) {
	r.decisions.WithLabelValues(label(kind)).Inc()
	r.Log.Info(string(kind), about(p, zap.String("detail", detail), zap.String("mode", r.mode))...)
}

func (r *Reporter) exited(p *state.Pod, exit state.Record) {
	code, reason, _ := exit.Result()
	fields := about(p, zap.String("container", exit.Name), zap.Int32("exitCode", code), zap.String("reason", reason))
	if exit.StartedAt != 0 && exit.FinishedAt >= exit.StartedAt {
		fields = append(fields, zap.Duration("ran", time.Duration(exit.FinishedAt-exit.StartedAt).Round(time.Millisecond)))
	}
	if exit.StoppedBy != "" {
		fields = append(fields, zap.String("stoppedBy", exit.StoppedBy))
	}
	r.Log.Info("exited", fields...)
	r.tails.Keep(p, exit)
}

// Evicted reports a pod that has been dropped to make room.
func (r *Reporter) Evicted(p *state.Pod) {
	r.decided(p, state.EventEvicted, "its record, as there are too many pods in the ledger")
}

// Untracked reports a pod that gets no record.
func (r *Reporter) Untracked(why error) {
	r.untracked.Do(func() {
		r.decisions.WithLabelValues(label(state.EventEvicted)).Inc()
		r.Log.Warn("a pod is forwarded with no protection", zap.Error(why))
	})
}

// GaveBack reports something that the proxy has released.
func (r *Reporter) GaveBack(p *state.Pod, action state.Action, what string) {
	r.givenBack.WithLabelValues(label(action)).Inc()
	r.Log.Info("gave back", about(p, zap.String("step", string(action)), zap.String("detail", what))...)
}

// Failed counts a failure, and logs it unless the pod is held by the same one already.
func (r *Reporter) Failed(p *state.Pod, action state.Action, why string) {
	r.failures.WithLabelValues(label(action)).Inc()
	for _, h := range p.Summary().Holds {
		if h.Code == state.StepFailed && strings.Contains(h.Detail, why) {
			return
		}
	}
	r.Log.Warn("cannot reclaim yet", about(p, zap.String("step", string(action)), zap.String("error", why))...)
}

func about(p *state.Pod, fields ...zap.Field) []zap.Field {
	return append([]zap.Field{zap.Stringer("pod", p), zap.String("uid", p.UID())}, fields...)
}
