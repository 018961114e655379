package state

import (
	"slices"
	"time"
)

// Pod is what the ledger knows of one UID. It never changes once it is made.
//
//	Pending ──▶ Running ◀──▶ Stopped ──▶ Succeeded | Failed
//	   ▲           any of these ──▶ gone ──▶ reclaimed ──▶ expired
//	   └───────────── new life ──────┘
type Pod struct{ pod pod }

// pod is a Pod's content. Its JSON form is part of the file format.
type pod struct {
	UID       string    `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Origin    Origin    `json:"origin,omitempty"`
	Ignore    bool      `json:"ignore,omitempty"`
	RunOnce   bool      `json:"runOnce,omitempty"`
	Cgroup    string    `json:"cgroup,omitempty"`
	LogDir    string    `json:"logDir,omitempty"`
	Owner     string    `json:"owner,omitempty"`
	Born      time.Time `json:"born"`

	// Records holds sandboxes and containers, oldest first.
	Records []Record `json:"-"`
	// Removed is for the operator alone: no rule reads it.
	Removed []Record `json:"-"`

	// ConfigSeen is the annotation config.seen as the kubelet process ConfigSeenBy sent it.
	ConfigSeen   string `json:"seen,omitempty"`
	ConfigSeenBy Caller `json:"seenBy,omitempty"`
	// Dir is the last look that found the pod's directory. DirMeddled means that
	// it has since been absent at a time when no kubelet could have removed it.
	Dir        Dir  `json:"dir,omitzero"`
	DirMeddled bool `json:"dirMeddled,omitempty"`
	// ListedIn is the UID of the Node among whose pods the API server listed this one.
	ListedIn  string `json:"listedIn,omitempty"`
	Spec      *Spec  `json:"spec,omitempty"`
	APIPhase  Phase  `json:"apiPhase,omitempty"`
	APIReason string `json:"apiReason,omitempty"`
	// InPodsAPI means that the kubelet's own Pods API has listed the pod.
	InPodsAPI bool `json:"inPodsAPI,omitempty"`
	// Restarts has, by name, the containers that the kubelet has restarted.
	Restarts map[string]Restarted `json:"restarted,omitempty"`

	Sealed    bool `json:"sealed,omitempty"`
	Forgotten bool `json:"forgotten,omitempty"`

	Refusals int     `json:"refusals,omitempty"`
	Valves   []valve `json:"valves,omitempty"`
	// Overruled is set once a kubelet's valve has opened. That kubelet knows
	// something that the spec does not show, so the spec decides nothing in this life.
	Overruled bool `json:"overruled,omitempty"`

	// DirVanished means that the pod's directory is among the proofs that it is gone.
	GoneAt      time.Time `json:"goneAt,omitzero"`
	DirVanished bool      `json:"vanished,omitempty"`
	Progress    progress  `json:"progress,omitzero"`

	History   []Event    `json:"history,omitempty"`
	Incidents []Incident `json:"incidents,omitempty"`
	// Pruned means that the runtime has lost a container that had run. Final names those of them that had finished.
	Pruned bool     `json:"pruned,omitempty"`
	Final  []string `json:"final,omitempty"`

	// The rest lives only as long as the process.
	node     Observation // of the last step
	calls    []call      // in flight
	revision int         // of the reclaiming task
	leaked   []Hold      // addresses of lost sandboxes, by the last try
	stops    stops
}

// New returns a pod of which nothing is known but its UID.
func New(uid string, now time.Time) *Pod { return &Pod{pod{UID: uid, Born: now}} }

// Origin is where the kubelet got a pod from: the value of the annotation
// kubernetes.io/config.source. It is empty for a pod that no kubelet made.
type Origin string

// FromAPI is the origin of a pod that lives in the API server. A kubelet's pod
// of any other origin is static.
const FromAPI Origin = "api"

// Identity is what a sandbox's metadata and annotations say of its pod.
type Identity struct {
	UID, Namespace, Name string
	Origin               Origin
	ConfigSeen           string
	Ignore, RunOnce      bool
}

// UID returns the UID that the runtime sees.
func (p *Pod) UID() string { return p.pod.UID }

// String returns NAMESPACE/NAME, or the UID of a pod whose name is not known.
func (p *Pod) String() string { return p.pod.String() }

func (p *pod) String() string {
	if p.Name == "" {
		return p.UID
	}
	return p.Namespace + "/" + p.Name
}

// Summary is how a pod stands.
type Summary struct {
	Identity
	Verdict
	// Owned means that the pod is a kubelet's. Running means that the runtime has a running container of it.
	Owned, Running, Active, Gone, Reclaimed bool
	Sealed, Forgotten                       bool
	// GaveBack means that the proxy itself has released something since the pod became inactive.
	GaveBack bool
	// Held says what the pod has not given back, and why. Left names what only the
	// kubelet can remove. Stuck has those of both that need someone to act.
	Held, Left, Stuck []string
	Refusals          int
	Born              time.Time
	RestartPolicy     RestartPolicy
	// Owner is the pod's controller as KIND/NAME.
	Owner string
	// Pruned means that the runtime has lost a container that had run. Reported
	// means that the API server has the pod as terminal, after which that harms nothing.
	Pruned, Reported bool
}

// Summary works out how the pod stands.
func (p *Pod) Summary() Summary {
	pod := &p.pod
	s := Summary{
		Identity: Identity{pod.UID, pod.Namespace, pod.Name, pod.Origin, pod.ConfigSeen, pod.Ignore, pod.RunOnce},
		Verdict:  pod.verdict(),
		Owned:    pod.owned(), Running: pod.has((*Record).runs), Active: pod.active(), Gone: pod.gone(), Reclaimed: pod.reclaimed(),
		Sealed: pod.Sealed, Forgotten: pod.Forgotten, Held: pod.held(), Left: slices.Clone(pod.Progress.Left),
		Stuck: pod.stuck(), GaveBack: pod.Progress.GaveBack != nil, Refusals: pod.Refusals, Born: pod.Born,
		Owner: pod.Owner, Pruned: pod.Pruned, Reported: pod.APIPhase.Terminal(),
	}
	if pod.Spec != nil {
		s.RestartPolicy = pod.Spec.Policy
	}
	return s
}

// Cgroup returns the sandbox's cgroup_parent, if that is known.
func (p *Pod) Cgroup() string { return p.pod.Cgroup }

// LogDir returns the sandbox's log_directory, if that is known.
func (p *Pod) LogDir() string { return p.pod.LogDir }

func (p *pod) owned() bool   { return p.Origin != "" || p.Dir.Pod != FileID{} }
func (p *pod) static() bool  { return p.Origin != "" && p.Origin != FromAPI }
func (p *pod) gone() bool    { return !p.GoneAt.IsZero() }
func (p *pod) running() bool { return p.has((*Record).MayRun) }

func (s *step) identify(id Identity) {
	s.Namespace, s.Name, s.Ignore, s.RunOnce = id.Namespace, id.Name, id.Ignore, id.RunOnce
	if id.Origin != "" {
		s.Origin = id.Origin
	}
}
