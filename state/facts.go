package state

// Caller tells who made a call. It is empty for any client but the kubelet,
// and otherwise names one kubelet process, uniquely across reboots.
type Caller string

// Other is every client that is not known to be the kubelet.
const Other Caller = ""

// Origin is where the kubelet got a pod from: the value of the annotation
// kubernetes.io/config.source. It is empty for a pod that no kubelet made.
type Origin string

// FromAPI is the origin of a pod that lives in the API server. A kubelet's pod
// of any other origin is static.
const FromAPI Origin = "api"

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

// RestartPolicy is a pod's restart policy.
type RestartPolicy string

// The restart policies, spelled as in a pod's spec.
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
	// OwnRules is set if any container has restartPolicyRules, or a
	// restartPolicy that does not merely make it a sidecar.
	OwnRules bool `json:"ownRules,omitempty"`
}

// Phase is where a pod stands.
type Phase string

// Stopped means that nothing runs but something may again. Succeeded and
// Failed are terminal.
const (
	Pending   Phase = "Pending"
	Running   Phase = "Running"
	Stopped   Phase = "Stopped"
	Succeeded Phase = "Succeeded"
	Failed    Phase = "Failed"
)

// Terminal reports whether a pod in this phase never runs again.
func (p Phase) Terminal() bool { return p == Succeeded || p == Failed }

// Listing is what one pod source says of one pod.
type Listing struct {
	// UID is the one that the runtime sees: for a mirror, its static pod's.
	UID, Namespace, Name string
	Origin               Origin
	// Mirror is set when the API server has only a copy of a static pod. Then
	// the spec counts, and nothing else does.
	Mirror bool
	Spec   Spec
	// Phase and Reason are set only by the API server, for a pod of its own
	// that is Succeeded or Failed.
	Phase  Phase
	Reason string
}
