package state

import (
	"regexp"
	"slices"
	"time"
)

// Observation is one look at the node, as far as it concerns one pod.
// The zero value knows nothing.
type Observation struct {
	// Boot is the kernel's boot id.
	Boot string
	Dir  Dir
	// Kubelet must be looked at after Dir, to vouch for the time of that look.
	Kubelet Kubelet
	// NodeUID is that of the Node whose pods the API server lists, or empty if that source is not synced.
	NodeUID string
	// PodsAPISynced means that the kubelet's own Pods API is.
	PodsAPISynced bool
	// API and PodsAPI are what those two list of the pod.
	API, PodsAPI *Listing
}

// Kubelet is how the node's kubelet stands to the proxy.
type Kubelet struct {
	State KubeletState
	// Process is set if it is bypassing or connected.
	Process Caller
	// UsesRoot means that it runs, and that its root is the one in which the proxy looks.
	UsesRoot bool
}

// KubeletState tells whether a kubelet runs, and whether it calls the proxy.
type KubeletState int

const (
	// KubeletUnknown is a failed search, or a kubelet that cannot be told from other clients.
	KubeletUnknown KubeletState = iota
	// KubeletStopped means that none runs.
	KubeletStopped
	// KubeletBypassing is one that runs and has not called the proxy, or not yet.
	KubeletBypassing
	// KubeletConnected is one whose runtime endpoint is the proxy.
	KubeletConnected
)

// FileID tells a directory from a later one of the same name. The zero value
// means that there is none. Birth is zero on a file system that does not keep it.
type FileID struct {
	Inode uint64 `json:"inode"`
	Birth int64  `json:"birth"`
}

// Dir is one look at <kubelet root>/pods/<uid>.
type Dir struct {
	// Pods is <kubelet root>/pods. When it is zero the look failed and proves nothing.
	Pods FileID `json:"pods"`
	// Pod is the pod's own directory, or zero if it surely does not exist.
	Pod FileID `json:"pod"`
}

// Found reports whether the pod has a directory.
func (d Dir) Found() bool { return d.Pod != FileID{} }

func (d Dir) absent() bool { return d.Pods != FileID{} && !d.Found() }

// RestartPolicy is a pod's restart policy, spelled as in its spec.
type RestartPolicy string

// The restart policies.
const (
	Always    RestartPolicy = "Always"
	OnFailure RestartPolicy = "OnFailure"
	Never     RestartPolicy = "Never"
)

// Spec is all that the rules need of a pod's spec. Sidecars and ephemeral
// containers decide no phase and may always run again, so only the names of
// sidecars are kept, to tell them from main containers.
type Spec struct {
	Policy RestartPolicy `json:"policy"`
	// Init names the init containers that run to completion, in order.
	Init []string `json:"init,omitempty"`
	// Sidecars names the init containers whose restartPolicy is Always.
	Sidecars []string `json:"sidecars,omitempty"`
	// Main names the pod's ordinary containers.
	Main []string `json:"main"`
	// PostStart names the containers that have a postStart hook.
	PostStart []string `json:"postStart,omitempty"`
	// PreStop names those that have a preStop hook, and Probed those with a liveness or startup probe.
	PreStop []string `json:"preStop,omitempty"`
	Probed  []string `json:"probed,omitempty"`
	// OwnRules is set if any container has restartPolicyRules, or a
	// restartPolicy that does not merely make it a sidecar.
	OwnRules bool `json:"ownRules,omitempty"`
	// RestartsAll is set if one of those rules is to restart all containers.
	RestartsAll bool `json:"restartsAll,omitempty"`

	// The rest is not stored. Images is by container, ephemeral ones too. PullSecrets is set if it has imagePullSecrets.
	Images      map[string]string `json:"-"`
	PullSecrets bool              `json:"-"`
	Grace       time.Duration     `json:"-"`
	// PostStartCommands has those of the postStart hooks that run a command, unless the preStop hook runs the same.
	PostStartCommands []HookCommand `json:"-"`
}

// Listing is what one pod source says of one pod. It must not change once it is handed over.
type Listing struct {
	// UID is the one that the runtime sees: for a mirror, its static pod's.
	UID, Namespace, Name string
	Origin               Origin
	// Mirror is set when the API server has only a copy of a static pod. Then
	// the spec counts, and nothing else does.
	Mirror bool
	Spec   Spec
	// Owner is the pod's controller as KIND/NAME.
	Owner string
	// Phase, Reason and Message are set only by the API server, for a pod of its own
	// that is Succeeded or Failed.
	Phase           Phase
	Reason, Message string
	// ExitCodes has, for such a pod, those of its terminated containers.
	ExitCodes map[string]int32
	// Disruption is the pod's condition DisruptionTarget. Finalizers are set while it is being deleted.
	Disruption Cause
	Finalizers []string
	// Deletion is set only by the API server, for a pod of its own that is Terminating.
	Deletion Deletion
}

// Deletion is when a pod's was asked for, and when its grace period ends, by the API server's clock.
type Deletion struct {
	Since    time.Time `json:"since"`
	Deadline time.Time `json:"deadline"`
}

// Knows reports whether the pod's last step came with this same look.
func (p *Pod) Knows(node Observation) bool { return p.pod.node == node }

// inAPI reports whether the API server lists the pod as one of its own.
func (o Observation) inAPI() bool { return o.API != nil && !o.API.Mirror }

// apiUID is the form of the API server's UIDs. It cannot speak for any other.
var apiUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// disowns reports whether the pod surely has no directory, and a synced source
// that would know of it does not list it.
func (o Observation) disowns(uid string) bool {
	return o.Dir.absent() && o.API == nil && o.PodsAPI == nil && (o.PodsAPISynced || o.NodeUID != "" && apiUID.MatchString(uid))
}

// bypassing reports whether a kubelet may be acting on the pod behind the proxy's back.
func (p *pod) bypassing() bool {
	return p.owned() && p.node.Kubelet.State != KubeletStopped && p.node.Kubelet.State != KubeletConnected
}

func (p *pod) isInit(r *Record) bool { return p.Spec != nil && slices.Contains(p.Spec.Init, r.Name) }
func (p *pod) isMain(r *Record) bool { return p.Spec != nil && slices.Contains(p.Spec.Main, r.Name) }

func (p *pod) isSidecar(r *Record) bool {
	return p.Spec != nil && slices.Contains(p.Spec.Sidecars, r.Name)
}
