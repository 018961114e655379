package shim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

// metrics counts calls, reads the gauges from the server at each scrape, and serves those with
// package report's counters. Every label value comes from a fixed set, but those of stuck calls.
type metrics struct {
	server   *Server
	listener net.Listener // nil while metrics are not served
	fault    observe.Fault

	calls     *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("cri_ledger_"+name, help, labels, nil)
}

var (
	buildInfo    = describe("build_info", "The version and mode, as labels.", "version", "mode")
	podsByPhase  = describe("pods", "Pods in the ledger that are not gone.", "phase")
	tombstones   = describe("tombstones", "Lost records that are shown in the runtime's place.", "kind")
	backlog      = describe("reclaim_backlog", "Inactive pods that still hold something after their grace.")
	stillListed  = describe("ended_but_running", "Containers that have ended and that the runtime goes on listing as running.", "cause")
	sourceSynced = describe("source_synced", "Whether a source of facts about pods works.", "source")
	runtimeUp    = describe("runtime_up", "Whether the runtime answered the last list.")
	degraded     = describe("degraded", "Whether the proxy has fallen back on earlier settings, or only forwards.")
	bypassing    = describe("kubelet_bypassing", "Whether a kubelet runs that does not call the proxy.")
	stuckCalls   = describe("stuck_calls", "Calls in flight that are long past any grace period.")
	stuckSeconds = describe("stuck_call_seconds", "The age of each of the oldest stuck calls.", "method", "pod_namespace", "pod_name")
	storeHealthy = describe("store_healthy", "Whether changes to the ledger reach the disk.")
	storeCommits = describe("store_commits_total", "Commits to the ledger file.")
	storeSize    = describe("store_size_bytes", "Size of the ledger file.")
	storeAside   = describe("store_set_aside_files", "Ledger files that were set aside as damaged or foreign.")
)

func newMetrics(s *Server) *metrics {
	return &metrics{
		server: s,
		calls:  s.observer.Report.Counter("calls_total", "Calls served, by gRPC status code.", "method", "code"),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: "cri_ledger", Name: "call_duration_seconds", Help: "Time to serve a call, the runtime's included.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 10),
		}, []string{"method"}),
	}
}

// listen never fails the proxy: serve tries again.
func (m *metrics) listen() {
	address := m.server.cfg.MetricsAddress
	if address == "" {
		return
	}
	listener, err := net.Listen("tcp", address)
	if m.listener = listener; err != nil && m.fault.Get() == nil {
		m.server.log.Error("metrics are not served: check metrics-address", zap.Error(err))
	}
	m.fault.Set(err)
}

// callRecorder returns what counts a method's calls. Its series appear with the first call.
func (m *metrics) callRecorder(method string) func(start time.Time, err error) {
	if m.server.cfg.MetricsAddress == "" {
		return func(time.Time, error) {}
	}
	duration := sync.OnceValue(func() prometheus.Observer { return m.durations.WithLabelValues(method) })
	return func(start time.Time, err error) {
		duration().Observe(time.Since(start).Seconds())
		code := status.Code(err)
		if code > codes.Unauthenticated {
			code = codes.Unknown
		}
		m.calls.WithLabelValues(method, code.String()).Inc()
	}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(m, out)
	out <- stuckSeconds
}

// maxStuckSeries bounds the one metric whose labels name pods.
const maxStuckSeries = 20

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	s := m.server
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	flag := map[bool]int{true: 1}

	status := daemon{s}.Status()
	gauge(buildInfo, 1, s.cfg.Version, s.mode())
	gauge(degraded, flag[status.GetDegraded() != ""])
	gauge(runtimeUp, flag[status.GetRuntimeError() == ""])
	stuck, named := 0, map[[3]string]bool{}
	for _, c := range s.calls.InFlight() {
		stuck += flag[c.GetStuck()]
		if labels := [3]string{c.GetMethod(), c.GetNamespace(), c.GetName()}; c.GetStuck() && !named[labels] && len(named) < maxStuckSeries {
			named[labels] = true
			gauge(stuckSeconds, int(c.GetDuration().GetSeconds()), labels[:]...)
		}
	}
	gauge(stuckCalls, stuck)
	if s.cfg.ForwardOnly {
		return
	}
	gauge(bypassing, flag[s.observer.Kubelet.Look().State == state.KubeletBypassing])

	phases := map[state.Phase]int{state.PodPending: 0, state.PodRunning: 0, state.PodStopped: 0, state.PodSucceeded: 0, state.PodFailed: 0}
	kinds := map[state.Kind]int{state.Sandbox: 0, state.Container: 0}
	causes := map[state.HoldCode]int{}
	overdue := 0
	for _, p := range s.ledger.Pods() {
		pod := p.Summary()
		phases[pod.Phase] += flag[!pod.Gone && !pod.Forgotten]
		for r := range p.Records() {
			kinds[r.Kind] += flag[r.HasTombstone()]
		}
		for _, h := range pod.Holds {
			causes[h.Code]++
		}
		overdue += flag[p.Next(s.ledger.Policy, state.Try{}, time.Now()).Overdue]
	}
	for phase, n := range phases {
		gauge(podsByPhase, n, string(phase))
	}
	for kind, n := range kinds {
		gauge(tombstones, n, string(kind))
	}
	for _, cause := range []state.HoldCode{state.RootfsBusy, state.ShimHung} {
		gauge(stillListed, causes[cause], string(cause))
	}
	for _, source := range status.GetSources() {
		gauge(sourceSynced, flag[source.GetSynced()], source.GetName())
	}
	commits, _ := s.ledger.Health()
	gauge(backlog, overdue)
	gauge(storeHealthy, flag[status.GetLedgerError() == ""])
	gauge(storeSize, int(s.ledger.Files().Size))
	gauge(storeAside, len(status.GetSetAside()))
	out <- prometheus.MustNewConstMetric(storeCommits, prometheus.CounterValue, float64(commits))
}

// serve serves /metrics, /healthz and /readyz until ctx ends.
func (m *metrics) serve(ctx context.Context) {
	for m.listener == nil {
		if m.server.cfg.MetricsAddress == "" || !clock.Sleep(ctx, time.Second) {
			return
		}
		m.listen()
	}
	registry := m.server.observer.Report.Registry
	registry.MustRegister(m, m.durations, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	check := func(fault func() error) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if err := fault(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = fmt.Fprintln(w, "ok")
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.Handle("GET /healthz", check(func() error { return nil }))
	mux.Handle("GET /readyz", check(m.server.observer.RuntimeFault.Get))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
		m.server.log.Error("metrics are no longer served", zap.Error(err))
	}
}
