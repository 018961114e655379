package cri

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// Two messages joined on the wire are one message with the entries of both.
// So replies are extended by appending, and never decoded and encoded again.

func appendBytes(b []byte, n protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, n, protowire.BytesType), value)
}

func appendString(b []byte, n protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(b, n, protowire.BytesType), value)
}

func appendVarint(b []byte, n protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, n, protowire.VarintType), value)
}

// noImage stands for the image of a listed tombstone. The kubelet's collector and
// crictl rmi --prune spare every image that a listed container names.
const noImage = "none"

// AppendItem adds a tombstone to a list reply, copying its fields from the kept status.
func AppendItem(reply Raw, t state.Tombstone) Raw {
	l := layoutOf(t.Kind)
	item := make([]byte, 0, 2048) // on the stack, and enough for most
	walk(t.Wire, func(f field) {
		if f.typ == protowire.BytesType && int(f.num) < len(l.itemField) && l.itemField[f.num] != 0 {
			item = appendBytes(item, l.itemField[f.num], f.bytes)
		}
	})
	if t.Kind == state.Container {
		item = appendString(item, 2, t.SandboxID)
		item = appendBytes(item, 4, appendString(nil, 1, noImage))
	}
	item = appendVarint(item, l.itemState, l.ended)
	item = appendVarint(item, l.itemCreatedAt, uint64(t.CreatedAt)) // protobuf encodes int64 so
	return appendBytes(reply, 1, item)
}

// Nudge returns the entry for [state.View.Nudge]. It is the pod's oldest container,
// under a name of its own, so that no collector takes a real one in its place.
func Nudge(id string, pod state.Identity) state.Tombstone {
	return state.Tombstone{Status: containerRecord(madeUp(id, "cri-ledger-nudge", pod, 1))}
}

// NeverStarted completes a status from [state.Work.NeverStarted].
func NeverStarted(s state.Status, pod state.Identity, now time.Time) state.Status {
	status := madeUp(s.ID, s.Name, pod, now.UnixNano())
	status.FinishedAt, status.Message = status.GetCreatedAt(), "The pod's sandbox ended before this container was started."
	s.CreatedAt, s.Message, s.Wire = status.GetCreatedAt(), status.GetMessage(), keptContainer(status)
	return s
}

// madeUp is the least that the kubelet takes for a container's status.
func madeUp(id, name string, pod state.Identity, createdAt int64) *runtimeapi.ContainerStatus {
	return &runtimeapi.ContainerStatus{
		Id: id, Metadata: &runtimeapi.ContainerMetadata{Name: name}, Image: &runtimeapi.ImageSpec{Image: noImage}, ImageRef: noImage, CreatedAt: createdAt,
		Labels: map[string]string{
			UIDLabel: pod.UID, "io.kubernetes.pod.namespace": pod.Namespace, "io.kubernetes.pod.name": pod.Name, "io.kubernetes.container.name": name,
		},
	}
}

// StatusReply returns a tombstone as a reply to ContainerStatus or PodSandboxStatus.
func StatusReply(t state.Tombstone) (Raw, error) { return appendStatus(nil, 1, t) }

// AppendContainerStatus adds a tombstone to the containers in a reply to PodSandboxStatus.
func AppendContainerStatus(reply Raw, t state.Tombstone) (Raw, error) {
	return appendStatus(reply, 3, t)
}

func appendStatus(reply Raw, n protowire.Number, t state.Tombstone) (Raw, error) {
	status, err := tombstoneStatus(t)
	if err != nil {
		return nil, fmt.Errorf("show %s: %w", t, err)
	}
	return appendBytes(reply, n, status), nil
}

func tombstoneStatus(t state.Tombstone) ([]byte, error) {
	if t.Kind == state.Sandbox {
		var s runtimeapi.PodSandboxStatus
		if err := proto.Unmarshal(t.Wire, &s); err != nil {
			return nil, err
		}
		s.State, s.CreatedAt = runtimeapi.PodSandboxState_SANDBOX_NOTREADY, t.CreatedAt
		s.Network = &runtimeapi.PodSandboxNetworkStatus{}
		return stable.Marshal(&s)
	}
	var s runtimeapi.ContainerStatus
	if err := proto.Unmarshal(t.Wire, &s); err != nil {
		return nil, err
	}
	s.StartedAt, s.FinishedAt = cmp.Or(t.StartedAt, s.GetStartedAt()), cmp.Or(t.FinishedAt, s.GetFinishedAt())
	if t.LostAt != 0 {
		s.StartedAt = max(s.GetStartedAt(), s.GetCreatedAt())
		s.FinishedAt = max(s.GetStartedAt(), t.LostAt)
	}
	s.State, s.CreatedAt = runtimeapi.ContainerState_CONTAINER_EXITED, t.CreatedAt
	if s.GetReason() != t.Reason {
		s.Message = ""
	}
	s.ExitCode, s.Reason = t.ExitCode, t.Reason
	// The kubelet's collector spares the image of an image volume too.
	s.Mounts = slices.DeleteFunc(s.Mounts, func(m *runtimeapi.Mount) bool { return m.GetImage() != nil })
	// The kubelet deletes what matches the log path. Nothing can exist under this one.
	s.LogPath = cmp.Or(t.LogPath, "/proc/cri-ledger/"+url.PathEscape(t.ID)+".log")
	return stable.Marshal(&s)
}

// AppendInfo adds an entry to the verbose map of a reply to Status or PodSandboxStatus.
func AppendInfo(reply Raw, key string, value []byte) Raw {
	return appendBytes(reply, 2, appendBytes(appendString(nil, 1, key), 2, value))
}
