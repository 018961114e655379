package cri

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

func TestACorrectionChangesOnlyTheExitOfItsRecord(t *testing.T) {
	const created, exited = runtimeapi.ContainerState_CONTAINER_CREATED, runtimeapi.ContainerState_CONTAINER_EXITED
	all := Corrections{"job": {StartedAt: 2, Exit: &state.Exit{Code: 0, Reason: "Completed", FinishedAt: 3}}}
	said := &runtimeapi.ContainerStatus{Id: "job", State: exited, CreatedAt: 1, FinishedAt: 9, ExitCode: 128, Reason: "StartError", Message: "cancelled", LogPath: "/log"}
	shown := &runtimeapi.ContainerStatus{Id: "job", State: exited, CreatedAt: 1, StartedAt: 2, FinishedAt: 3, Reason: "Completed", LogPath: "/log"}
	other := &runtimeapi.ContainerStatus{Id: "other", State: exited, ExitCode: 255, Reason: "Unknown"}
	for name, c := range map[string]struct {
		correct    func(Raw) Raw
		said, want proto.Message
	}{
		"a status": {all.Status, &runtimeapi.ContainerStatusResponse{Status: said}, &runtimeapi.ContainerStatusResponse{Status: shown}},
		"a sandbox's status": {
			all.Status,
			&runtimeapi.PodSandboxStatusResponse{ContainersStatuses: []*runtimeapi.ContainerStatus{other, said}},
			&runtimeapi.PodSandboxStatusResponse{ContainersStatuses: []*runtimeapi.ContainerStatus{other, shown}},
		},
		"an event": {
			all.Event,
			&runtimeapi.ContainerEventResponse{ContainerId: "job", ContainersStatuses: []*runtimeapi.ContainerStatus{said}},
			&runtimeapi.ContainerEventResponse{ContainerId: "job", ContainersStatuses: []*runtimeapi.ContainerStatus{shown}},
		},
		"a list": {
			func(reply Raw) Raw { return all.List(state.Container, reply) },
			&runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{{Id: "job", State: created, CreatedAt: 1}, {Id: "other", State: created}}},
			&runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{{Id: "job", State: exited, CreatedAt: 1}, {Id: "other", State: created}}},
		},
	} {
		reply, err := proto.Marshal(c.said)
		got := c.want.ProtoReflect().New().Interface()
		if err == nil {
			err = proto.Unmarshal(c.correct(reply), got)
		}
		if diff := cmp.Diff(c.want, got, protocmp.Transform()); err != nil || diff != "" {
			t.Errorf("%s: error %v, and (-want +got):\n%s", name, err, diff)
		}
	}
}
