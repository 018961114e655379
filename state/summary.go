package state

import (
	"strings"
	"time"
)

// Summary is how a pod stands.
type Summary struct {
	Identity
	Verdict
	// Owned means that the pod is a kubelet's. Running means that the runtime has a running container of it.
	Owned, Running, Active, Gone, Reclaimed bool
	Sealed, Forgotten                       bool
	// Terminal also holds for a gone pod in which nothing runs. Drained means that a drain need not wait for the pod.
	Terminal, Drained bool
	// Pruned means that the runtime has lost a container that had run.
	Pruned bool
	// GaveBack means that the proxy itself has released something since the pod became inactive.
	GaveBack bool

	Born          time.Time
	RestartPolicy RestartPolicy
	// Owner is the pod's controller as KIND/NAME.
	Owner string
	// LogDir is the sandbox's log_directory, if that is known.
	LogDir string
	// ExitCode is the first that is not 0 among the pod's containers, or else 0. It is nil until they have ended.
	ExitCode *int32
	Refusals int
	Holds    []Hold

	// History and Incidents have the oldest first.
	History   []Event
	Incidents []Incident
	// Removed has each container of this life whose last run has left the pod's
	// records, such as an init container that the kubelet has collected.
	Removed []Record
}

// Summary works out how the pod stands.
func (p *Pod) Summary() Summary { return p.pod.summary() }

func (p *pod) summary() Summary {
	s := Summary{
		Identity: p.Identity, Verdict: p.verdict(),
		Owned: p.owned(), Running: p.has((*Record).runs), Active: p.active(), Gone: p.gone(), Reclaimed: p.Progress.Reclaimed,
		Sealed: p.Sealed, Forgotten: p.Forgotten, Pruned: p.Pruned, GaveBack: p.Progress.GaveBack != nil,
		Born: p.Born, Owner: p.Owner, LogDir: p.LogDir, Refusals: p.Refusals, Holds: p.holds(),
		History: p.History, Incidents: p.Incidents, Removed: p.removedRuns(),
	}
	s.Terminal = s.Phase.Terminal() || s.Gone && !s.Active
	s.Drained = s.Reclaimed || !s.Gone && (p.static() || strings.HasPrefix(p.Owner, "DaemonSet/"))
	if p.Spec != nil {
		s.RestartPolicy = p.Spec.Policy
	}
	if r := p.lastWord(); r != nil {
		code, _, _ := r.Result()
		s.ExitCode = &code
	}
	return s
}
