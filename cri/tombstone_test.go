package cri

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// buried returns the tombstone of the status in a reply.
func buried(t testing.TB, kind state.Kind, reply proto.Message) state.Tombstone {
	t.Helper()
	heard, _, _ := ScanStatus(kind, encode(t, reply))
	s, _, err := heard.Decode(kind)
	if err != nil {
		t.Fatal(err)
	}
	if kind == state.Container {
		s.SandboxID = "sandbox"
	}
	p := state.New("uid", time.Time{})
	for _, in := range []state.Input{state.Adopted{Status: s}, state.NotFound{ID: s.ID}} {
		p, _ = state.Step(p, state.Policy{}, state.Observation{}, in, time.Unix(0, 900))
	}
	return slices.Collect(p.View(state.Policy{}, state.Other, nil).Tombstones)[0]
}

func shown[M proto.Message](t *testing.T, tomb state.Tombstone, into M) M {
	t.Helper()
	reply, err := StatusReply(tomb)
	if err != nil {
		t.Fatal(err)
	}
	return decode(t, reply, into)
}

func TestAContainersTombstoneIsWhatTheRuntimeShowed(t *testing.T) {
	status := exampleStatus(1)
	tomb := buried(t, state.Container, &runtimeapi.ContainerStatusResponse{Status: status})
	same(t, status, shown(t, tomb, &runtimeapi.ContainerStatusResponse{}).Status)
	item := listed(status)
	item.Image, item.ImageRef, item.ImageId = &runtimeapi.ImageSpec{Image: "none"}, "", ""
	same(t, &runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{listed(exampleStatus(0)), item}},
		decode(t, AppendItem(exampleList(t, 1), tomb), &runtimeapi.ListContainersResponse{}))
}

func TestATombstoneHasNoImageVolume(t *testing.T) {
	status := exampleStatus(1)
	status.Mounts = append(status.Mounts, &runtimeapi.Mount{ContainerPath: "/model", Image: &runtimeapi.ImageSpec{Image: "sha256:model"}})
	tomb := buried(t, state.Container, &runtimeapi.ContainerStatusResponse{Status: status})
	same(t, exampleStatus(1), shown(t, tomb, &runtimeapi.ContainerStatusResponse{}).Status)
}

func TestAContainerLostWhileRunningShowsAsAfterAReboot(t *testing.T) {
	status := exampleStatus(1)
	status.State, status.FinishedAt, status.ExitCode, status.LogPath = runtimeapi.ContainerState_CONTAINER_RUNNING, 0, 0, ""
	got := shown(t, buried(t, state.Container, &runtimeapi.ContainerStatusResponse{Status: status}), &runtimeapi.ContainerStatusResponse{}).Status
	if got.State != runtimeapi.ContainerState_CONTAINER_EXITED || got.ExitCode != 255 || got.Reason != "Unknown" || got.FinishedAt != 900 {
		t.Errorf("got %v", got)
	}
	if matches, _ := filepath.Glob(got.LogPath + "*"); !filepath.IsAbs(got.LogPath) || len(matches) > 0 {
		t.Errorf("the kubelet would delete what matches %q", got.LogPath)
	}
}

func TestASandboxsTombstoneIsNotReadyAndHasNoAddress(t *testing.T) {
	status := &runtimeapi.PodSandboxStatus{
		Id: "s", Metadata: &runtimeapi.PodSandboxMetadata{Uid: "u", Name: "n", Attempt: 1}, CreatedAt: 5, RuntimeHandler: "handler",
		Labels: map[string]string{"l": "1"}, Annotations: map[string]string{"a": "2"}, Network: &runtimeapi.PodSandboxNetworkStatus{Ip: "192.0.2.1"},
	}
	tomb := buried(t, state.Sandbox, &runtimeapi.PodSandboxStatusResponse{Status: status})
	status.State, status.Network.Ip = runtimeapi.PodSandboxState_SANDBOX_NOTREADY, ""
	same(t, status, shown(t, tomb, &runtimeapi.PodSandboxStatusResponse{}).Status)
	same(t, &runtimeapi.PodSandbox{
		Id: "s", Metadata: status.Metadata, State: status.State, CreatedAt: 5, RuntimeHandler: "handler", Labels: status.Labels, Annotations: status.Annotations,
	}, decode(t, AppendItem(nil, tomb), &runtimeapi.ListPodSandboxResponse{}).Items[0])
}

func TestNoCommandOrEnvironmentIsKept(t *testing.T) {
	status := exampleStatus(1)
	status.Reason, status.Message = "StartError", `exec: "login hunter2": not found`
	status.Annotations = map[string]string{
		"io.kubernetes.container.preStopHandler":           `{"httpGet":{"path":"/hunter2"}}`,
		"kubectl.kubernetes.io/last-applied-configuration": `hunter2`,
		"tool.example/original":                            `{"containers":[{"env": [{"value":"hunter2"}]}]}`,
		"tool.example/quoted":                              `{"spec":"{\"args\":[\"hunter2\"]}"}`,
		"harmless":                                         "kept",
	}
	kept := buried(t, state.Container, &runtimeapi.ContainerStatusResponse{Status: status}).Wire
	if bytes.Contains(kept, []byte("hunter2")) || !bytes.Contains(kept, []byte("kept")) {
		t.Errorf("kept %q", kept)
	}
}

func TestFiltersApplyToTombstones(t *testing.T) {
	r := buried(t, state.Container, &runtimeapi.ContainerStatusResponse{Status: exampleStatus(1)}).Status
	in := func(s runtimeapi.ContainerState) *runtimeapi.ContainerStateValue {
		return &runtimeapi.ContainerStateValue{State: s}
	}
	for filter, want := range map[*runtimeapi.ContainerFilter]bool{
		nil:                    true,
		{Id: "0000"}:           true,
		{Id: "1"}:              false,
		{PodSandboxId: "sand"}: true,
		{PodSandboxId: "box"}:  false,
		{State: in(runtimeapi.ContainerState_CONTAINER_EXITED)}:                                      true,
		{State: in(runtimeapi.ContainerState_CONTAINER_CREATED)}:                                     false,
		{LabelSelector: map[string]string{"io.kubernetes.pod.uid": "uid-1"}}:                         true,
		{LabelSelector: map[string]string{"io.kubernetes.pod.uid": "uid-2"}}:                         false,
		{LabelSelector: map[string]string{"io.kubernetes.pod.uid": "uid-1", "not a label here": ""}}: false,
	} {
		f, err := ParseFilter(state.Container, encode(t, &runtimeapi.ListContainersRequest{Filter: filter}))
		if err != nil || f.Admits(r) != want {
			t.Errorf("%v: want %v, got %v, %v", filter, want, f.Admits(r), err)
		}
	}
}

func BenchmarkAppendTombstones(b *testing.B) {
	tomb := buried(b, state.Container, &runtimeapi.ContainerStatusResponse{Status: exampleStatus(1)})
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint("tombstones=", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				var reply Raw
				for range n {
					reply = AppendItem(reply, tomb)
				}
			}
		})
	}
}
