package cri

import (
	"strings"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// Filter narrows a list of either kind. The zero value lets everything through.
type Filter struct {
	// ID and SandboxID may be prefixes.
	ID, SandboxID string
	State         state.State
	Labels        map[string]string
}

// UIDLabel is where a kubelet puts the pod's UID, on each sandbox and container.
const UIDLabel = "io.kubernetes.pod.uid"

// ParseFilter reads a list request. A streaming twin's has the same form.
func ParseFilter(kind state.Kind, req Raw) (Filter, error) {
	if kind == state.Sandbox {
		var r runtimeapi.ListPodSandboxRequest
		err := proto.Unmarshal(req, &r)
		f := Filter{ID: r.GetFilter().GetId(), Labels: r.GetFilter().GetLabelSelector()}
		if s := r.GetFilter().GetState(); s != nil {
			f.State = stateOf(kind, int32(s.GetState()))
		}
		return f, err
	}
	var r runtimeapi.ListContainersRequest
	err := proto.Unmarshal(req, &r)
	f := Filter{ID: r.GetFilter().GetId(), SandboxID: r.GetFilter().GetPodSandboxId(), Labels: r.GetFilter().GetLabelSelector()}
	if s := r.GetFilter().GetState(); s != nil {
		f.State = stateOf(kind, int32(s.GetState()))
	}
	return f, err
}

// None reports whether the filter lets everything through.
func (f Filter) None() bool {
	return f.ID == "" && f.SandboxID == "" && f.State == "" && len(f.Labels) == 0
}

// Admits reports whether the filter lets r through as a tombstone.
func (f Filter) Admits(r state.Status) bool {
	if f.State != "" && f.State != state.Exited || !strings.HasPrefix(r.ID, f.ID) || !strings.HasPrefix(r.SandboxID, f.SandboxID) {
		return false
	}
	if len(f.Labels) == 0 {
		return true
	}
	labels, matches := layoutOf(r.Kind).statusLabels, 0
	walk(r.Wire, func(entry field) {
		var key, value []byte
		if entry.isBytes(labels) && readBytes(entry.bytes, 1, &key) && readBytes(entry.bytes, 2, &value) {
			if want, ok := f.Labels[string(key)]; ok && want == string(value) {
				matches++
			}
		}
	})
	return matches == len(f.Labels)
}
