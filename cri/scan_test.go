package cri

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

func encode(t testing.TB, m proto.Message) Raw {
	t.Helper()
	wire, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func decode[M proto.Message](t testing.TB, wire Raw, into M) M {
	t.Helper()
	if err := proto.Unmarshal(wire, into); err != nil {
		t.Fatal(err)
	}
	return into
}

func same(t *testing.T, want, got proto.Message) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// exampleStatus is as large as a kubelet's container makes one.
func exampleStatus(i int) *runtimeapi.ContainerStatus {
	return &runtimeapi.ContainerStatus{
		Id: fmt.Sprintf("%064x", i), Metadata: &runtimeapi.ContainerMetadata{Name: "main", Attempt: 2},
		State: runtimeapi.ContainerState_CONTAINER_EXITED, CreatedAt: 100, StartedAt: 200, FinishedAt: 300, ExitCode: -3, Reason: "Error",
		Image: &runtimeapi.ImageSpec{Image: "registry.test/app:1"}, ImageRef: "sha256:" + strings.Repeat("a", 64), ImageId: strings.Repeat("b", 64),
		Labels: map[string]string{
			"io.kubernetes.pod.uid": fmt.Sprint("uid-", i), "io.kubernetes.pod.name": "pod", "io.kubernetes.pod.namespace": "default",
			"io.kubernetes.container.name": "main",
		},
		Annotations: map[string]string{
			"io.kubernetes.container.hash": "12345678", "io.kubernetes.container.restartCount": "2",
			"io.kubernetes.container.terminationMessagePath": "/dev/termination-log", "io.kubernetes.pod.terminationGracePeriod": "30",
		},
		Mounts: []*runtimeapi.Mount{{ContainerPath: "/data", HostPath: "/srv"}}, LogPath: "/logs/2.log",
	}
}

func listed(s *runtimeapi.ContainerStatus) *runtimeapi.Container {
	return &runtimeapi.Container{
		Id: s.Id, PodSandboxId: "sandbox", Metadata: s.Metadata, Image: s.Image, ImageRef: s.ImageRef, ImageId: s.ImageId,
		State: s.State, CreatedAt: s.CreatedAt, Labels: s.Labels, Annotations: s.Annotations,
	}
}

func exampleList(t testing.TB, n int) Raw {
	list := &runtimeapi.ListContainersResponse{}
	for i := range n {
		list.Containers = append(list.Containers, listed(exampleStatus(i)))
	}
	return encode(t, list)
}

// FuzzScan holds the scanners to the generated decoder: whatever that accepts,
// they read the same. On the rest they must only not crash.
func FuzzScan(f *testing.F) {
	f.Add([]byte(exampleList(f, 2)))
	f.Add([]byte(encode(f, &runtimeapi.ListPodSandboxResponse{Items: []*runtimeapi.PodSandbox{
		{Id: "a", Metadata: &runtimeapi.PodSandboxMetadata{Uid: "u"}}, {Id: "b", State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY},
	}})))
	f.Add([]byte(encode(f, &runtimeapi.ContainerStatusResponse{Status: exampleStatus(1)})))
	f.Add([]byte{0x0a, 0x04, 0x30, 0x07, 0x30, 0x01, 0x08, 0x01, 0x0b, 0x0c})
	f.Add([]byte{0x0a, 0x03, 0x0a, 0x01, 'a', 0x0a, 0x02, 0x18, 0x02})
	f.Add([]byte{0x0a, 0xff})
	f.Fuzz(func(t *testing.T, wire []byte) {
		agree := func(kind state.Kind, valid bool, want []Item) {
			got, err := ScanList(kind, wire)
			if diff := cmp.Diff(want, got); valid && (err != nil || diff != "") {
				t.Fatalf("%s list: %v (-decoded +scanned)\n%s", kind, err, diff)
			}
			var states []Item
			for id, s := range ScanStates(kind, wire) {
				states = append(states, Item{ID: string(id), State: s})
			}
			same := slices.EqualFunc(got, states, func(a, b Item) bool { return a.ID == b.ID && a.State == b.State })
			if err == nil && !same || err != nil && states[len(states)-1] != (Item{}) {
				t.Fatalf("%s list: %v, %v, but the states are %v", kind, got, err, states)
			}
		}
		var (
			containers runtimeapi.ListContainersResponse
			sandboxes  runtimeapi.ListPodSandboxResponse
			status     runtimeapi.ContainerStatusResponse
			request    runtimeapi.ContainerStatusRequest
			want       []Item
		)
		valid := proto.Unmarshal(wire, &containers) == nil
		for _, c := range containers.Containers {
			want = append(want, Item{c.Id, c.PodSandboxId, stateOf(state.Container, int32(c.State))})
		}
		agree(state.Container, valid, want)

		valid, want = proto.Unmarshal(wire, &sandboxes) == nil, nil
		for _, s := range sandboxes.Items {
			want = append(want, Item{s.Id, s.Metadata.GetUid(), stateOf(state.Sandbox, int32(s.State))})
		}
		agree(state.Sandbox, valid, want)

		g, _, _ := ScanStatus(state.Container, wire)
		if proto.Unmarshal(wire, &status) == nil && status.Status != nil {
			if s := status.Status; g.ID != s.Id || g.ExitCode != s.ExitCode || g.State != stateOf(state.Container, int32(s.State)) {
				t.Fatalf("status: scanned %+v, decoded %v", g, s)
			}
		}
		id, verbose := ScanID(wire), Verbose(wire, 2)
		if proto.Unmarshal(wire, &request) == nil && (id != request.ContainerId || verbose != request.Verbose) {
			t.Fatalf("request: scanned %q %v, decoded %v", id, verbose, &request)
		}
		ScanEvent(wire)
	})
}

func BenchmarkScanList(b *testing.B) {
	for _, n := range []int{220, 2200} {
		b.Run(fmt.Sprint("containers=", n), func(b *testing.B) {
			list := exampleList(b, n)
			b.SetBytes(int64(len(list)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := ScanList(state.Container, list); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprint("states=", n), func(b *testing.B) {
			list := exampleList(b, n)
			b.ReportAllocs()
			for b.Loop() {
				for id := range ScanStates(state.Container, list) {
					if len(id) == 0 {
						b.Fatal("the list is malformed")
					}
				}
			}
		})
	}
}
