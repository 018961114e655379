package calls

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

func newTracker() *Tracker {
	return &Tracker{Find: func(state.Kind, string) (*state.Pod, state.Record) { return nil, state.Record{} }}
}

func (t *Tracker) begun(method string, request proto.Message, ago time.Duration) *Call {
	raw, _ := proto.Marshal(request)
	c := &Call{Method: method, Request: raw, Began: time.Now().Add(-ago)}
	t.Begin(c)
	return c
}

func TestWhatIsStuckAndSlow(t *testing.T) {
	for _, tc := range []struct {
		method      string
		request     proto.Message
		age         time.Duration
		stuck, slow bool
	}{
		{"ListContainers", nil, time.Second, false, false},
		{"RunPodSandbox", nil, 15 * time.Second, false, true},
		{"RunPodSandbox", nil, time.Minute, true, true},
		{"StopContainer", &runtimeapi.StopContainerRequest{Timeout: 600}, 9 * time.Minute, false, false},
		{"StopContainer", &runtimeapi.StopContainerRequest{Timeout: 600}, 11 * time.Minute, true, true},
		{"StopContainer", &runtimeapi.StopContainerRequest{Timeout: 1 << 62}, time.Hour, false, false},
		{"PullImage", nil, time.Hour, false, true},
		{"ExecSync", &runtimeapi.ExecSyncRequest{}, time.Hour, false, true},
		{"ExecSync", &runtimeapi.ExecSyncRequest{Timeout: 1}, time.Minute, true, true},
	} {
		tracker := newTracker()
		c := tracker.begun(tc.method, tc.request, tc.age)
		stuck, told, toldAgain := tracker.InFlight()[0].GetStuck(), len(tracker.NewlyStuck()) > 0, len(tracker.NewlyStuck()) > 0
		if slow := tracker.End(c, nil) != nil; stuck != tc.stuck || told != stuck || toldAgain || slow != tc.slow || len(tracker.InFlight()) > 0 {
			t.Errorf("%+v: stuck %t, told %t and %t, slow %t", tc, stuck, told, toldAgain, slow)
		}
	}
}

func TestRepeatedFailuresShareAnEntry(t *testing.T) {
	tracker, news := newTracker(), 0
	fail := func(uid string, err error) {
		request := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Uid: uid}}}
		if tracker.End(tracker.begun("RunPodSandbox", request, 0), err) != nil {
			news++
		}
	}
	for i := range 3 {
		fail("a", fmt.Errorf("no network for sandbox %d", i))
	}
	tracker.End(tracker.begun("ContainerStatus", nil, 0), status.Error(codes.NotFound, "gone"))
	if recent := tracker.Recent(); news != 1 || len(recent) != 1 || recent[0].GetCount() != 3 || recent[0].GetError() != "no network for sandbox 2" {
		t.Errorf("%d were news, and it has %v", news, recent)
	}
	for i := range 2 * maxRecent {
		fail(fmt.Sprint(i), errors.New(strings.Repeat("é", maxError)))
	}
	if recent := tracker.Recent(); len(recent) != maxRecent || len(recent[0].GetError()) > maxError {
		t.Errorf("it has %d, with errors of %d bytes", len(recent), len(recent[0].GetError()))
	}
}

func TestNoSecretIsTold(t *testing.T) {
	tracker := newTracker()
	pull := &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: "app"}, Auth: &runtimeapi.AuthConfig{Password: "hunter2"}}
	tracker.End(tracker.begun("PullImage", pull, 0), errors.New("denied"))
	tracker.End(tracker.begun("ExecSync", &runtimeapi.ExecSyncRequest{Cmd: []string{"login hunter2"}}, 0), errors.New(`exec: "login hunter2": not found`))
	if told := fmt.Sprint(tracker.Recent()); strings.Contains(told, "hunter2") || !strings.Contains(told, "app") || !strings.Contains(told, "login") {
		t.Error(told)
	}
}

// BenchmarkRoutineCall is all that a hot read pays.
func BenchmarkRoutineCall(b *testing.B) {
	tracker, c := newTracker(), &Call{Method: "ContainerStatus", Began: time.Now()}
	for b.Loop() {
		tracker.Begin(c)
		tracker.End(c, nil)
	}
}

// A trace of a call keeps its outline in a file.
func TestAnOutlineHasNoSecret(t *testing.T) {
	pod := &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Name: "named"}, Annotations: map[string]string{"a": "hunter2"}}
	for method, request := range map[string]proto.Message{
		"RunPodSandbox":   &runtimeapi.RunPodSandboxRequest{Config: pod},
		"CreateContainer": &runtimeapi.CreateContainerRequest{SandboxConfig: pod, Config: &runtimeapi.ContainerConfig{Args: []string{"hunter2"}}},
		"PullImage":       &runtimeapi.PullImageRequest{SandboxConfig: pod, Auth: &runtimeapi.AuthConfig{Password: "hunter2"}},
		"ExecSync":        &runtimeapi.ExecSyncRequest{ContainerId: "named", Cmd: []string{"hunter2"}},
	} {
		wire, _ := proto.Marshal(request)
		if outline := string(Outline(&Call{Method: method, Request: wire})); strings.Contains(outline, "hunter2") || !strings.Contains(outline, "named") {
			t.Errorf("%s: %q", method, outline)
		}
	}
}
