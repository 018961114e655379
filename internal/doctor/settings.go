package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
)

// next returns the settings of the next start, with the runtime that it would find.
func (e *exam) next() map[string]string {
	cfg := e.Config
	cfg.RuntimeEndpoint = cmp.Or(cfg.RuntimeEndpoint, e.runtimeSocket)
	return cfg.Settings()
}

// inUse reports whether a proxy runs, and is not known to differ from the next start in these settings.
func (e *exam) inUse(keys ...string) bool {
	return e.status != nil && !slices.ContainsFunc(keys, func(key string) bool {
		now, told := e.status.GetSettings()[key]
		return told && now != e.next()[key]
	})
}

func (e *exam) checkSettings() {
	const topic = "settings"
	if e.ConfigErr != nil {
		e.add(Fault, topic, e.ConfigErr.Error(), "correct that: a reload would fail, and a start would not use these settings")
		return
	}
	next := e.next()
	for _, key := range slices.Sorted(maps.Keys(next)) {
		if e.status != nil && !e.inUse(key) {
			e.add(Warning, topic, fmt.Sprintf("%s is %q, and will be %q at the next start", key, e.status.GetSettings()[key], next[key]), "to use it now: "+reloadAdvice)
		}
	}
}

func (e *exam) checkMetrics() {
	const topic = "metrics"
	address, problem := e.Config.MetricsAddress, e.status.GetMetricsError()
	if address == "" {
		return
	}
	if !e.inUse("metrics-address") {
		problem = ""
		_, port, _ := net.SplitHostPort(address)
		_, ownPort, _ := net.SplitHostPort(e.status.GetSettings()["metrics-address"])
		// The running proxy gives its own port up to its successor.
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close() // it was only a probe
		} else if port != ownPort || e.status.GetMetricsError() != "" {
			problem = err.Error()
		}
	}
	if problem != "" {
		e.add(Fault, topic, "cannot be served: "+problem, "free the port, or change metrics-address; pods are protected all the same")
	} else {
		e.ok(topic, "at %s", address)
	}
}
