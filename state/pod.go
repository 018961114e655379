package state

import "time"

// Pod is what the ledger knows of one UID. It never changes once it is made, and nor may what it hands out.
//
//	Pending ──▶ Running ◀──▶ Stopped ──▶ Succeeded | Failed
//	   ▲           any of these ──▶ gone ──▶ reclaimed ──▶ expired
//	   └───────────── new life ──────┘
type Pod struct{ pod pod }

// pod is a Pod's facts. Its JSON form is part of the file format.
type pod struct {
	Identity
	life
	absence

	Owner  string `json:"owner,omitempty"`
	Cgroup string `json:"cgroup,omitempty"`
	LogDir string `json:"logDir,omitempty"`
	// Records holds sandboxes and containers, oldest first. Some may be of an earlier life.
	Records []Record `json:"-"`

	// Dir is the last look that found the pod's directory. DirWasAway means that
	// it has since been absent at a time when no kubelet could have removed it.
	Dir        Dir  `json:"dir,omitzero"`
	DirWasAway bool `json:"dirMeddled,omitempty"`
	// ListedIn is the UID of the Node among whose pods the API server listed this one.
	ListedIn string `json:"listedIn,omitempty"`

	Forgotten bool     `json:"forgotten,omitempty"`
	Progress  progress `json:"-"`

	History   []Event    `json:"history,omitempty"`
	Incidents []Incident `json:"incidents,omitempty"`
	// Pruned means that the runtime has lost a container that had run.
	Pruned bool `json:"pruned,omitempty"`

	memory `json:"-"`
}

// life is what holds for one life of a UID. A static pod begins a new one when its manifest comes back.
type life struct {
	Born time.Time `json:"born"`
	Spec *Spec     `json:"spec,omitempty"`
	// InPodsAPI means that the kubelet's own Pods API has listed the pod.
	InPodsAPI bool `json:"inPodsAPI,omitempty"`
	// ConfigSeen is the annotation config.seen as the kubelet process ConfigSeenBy sent it.
	ConfigSeen   string `json:"seen,omitempty"`
	ConfigSeenBy Caller `json:"seenBy,omitempty"`

	outcome
}

// outcome is how a life has gone so far, besides its records. An operator can have it forgotten.
type outcome struct {
	APIPhase  Phase  `json:"apiPhase,omitempty"`
	APIReason string `json:"apiReason,omitempty"`
	Sealed    bool   `json:"sealed,omitempty"`
	// These two are for the operator alone.
	APIMessage string `json:"apiMessage,omitempty"`
	Disruption Cause  `json:"disruption,omitzero"`

	Terminating terminating `json:"terminating,omitzero"`

	Refusals int     `json:"refusals,omitempty"`
	Valves   []valve `json:"valves,omitempty"`
	// Overruled is set once a kubelet's valve has opened. That kubelet knows
	// something that the spec does not show, so the spec decides nothing in this life.
	Overruled bool `json:"overruled,omitempty"`

	// Restarts has, by name, the containers that the kubelet has restarted.
	Restarts map[string]Restarted `json:"restarted,omitempty"`
	// Final names the containers that the runtime lost after they had finished.
	Final []string `json:"final,omitempty"`
	// Removed is for the operator alone: no rule reads it.
	Removed []Record `json:"-"`
}

// absence is zero unless the pod is gone.
type absence struct {
	GoneAt time.Time `json:"goneAt,omitzero"`
	// DirVanished means that the pod's directory is among the proofs.
	DirVanished bool `json:"vanished,omitempty"`
}

// memory is what lives only as long as the process.
type memory struct {
	node  Observation // of the last step
	calls []call      // in flight
	stops stops
	// untroubled is Yes if this process has seen the pod's whole life, with no failed call and no lost record.
	untroubled Answer

	attached []string // as in Attached
	leaked   []Hold   // addresses of lost sandboxes, by the last try
	task     int      // counts the spells in which the pod has been inactive
	turnAt   time.Time
	tries    int  // since there was last anything new to try
	answered bool // since the last turn began
}

// New returns a pod of which nothing is known but its UID.
func New(uid string, now time.Time) *Pod {
	return &Pod{pod{Identity: Identity{UID: uid}, life: life{Born: now}}}
}

// Origin is where the kubelet got a pod from: the value of the annotation
// kubernetes.io/config.source. It is empty for a pod that no kubelet made.
type Origin string

// FromAPI is the origin of a pod that lives in the API server. A kubelet's pod
// of any other origin is static.
const FromAPI Origin = "api"

// Identity is what a sandbox's metadata and annotations say of its pod.
type Identity struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Origin    Origin `json:"origin,omitempty"`
	Ignore    bool   `json:"ignore,omitempty"`
	RunOnce   bool   `json:"runOnce,omitempty"`
}

// UID returns the UID that the runtime sees.
func (p *Pod) UID() string { return p.pod.UID }

// Cgroup returns the sandbox's cgroup_parent, if that is known.
func (p *Pod) Cgroup() string { return p.pod.Cgroup }

// String returns NAMESPACE/NAME, or the UID of a pod whose name is not known.
func (p *Pod) String() string { return p.pod.String() }

func (p *pod) String() string {
	if p.Name == "" {
		return p.UID
	}
	return p.Namespace + "/" + p.Name
}

func (p *pod) owned() bool   { return p.Origin != "" || p.Dir.Found() }
func (p *pod) static() bool  { return p.Origin != "" && p.Origin != FromAPI }
func (p *pod) gone() bool    { return !p.GoneAt.IsZero() }
func (p *pod) running() bool { return p.has((*Record).MayRun) }

func (s *step) identify(id Identity) {
	s.Namespace, s.Name, s.Ignore, s.RunOnce = id.Namespace, id.Name, id.Ignore, id.RunOnce
	if id.Origin != "" {
		s.Origin = id.Origin
	}
}
