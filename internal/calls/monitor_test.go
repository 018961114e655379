package calls

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

func newMonitor() *Monitor {
	return &Monitor{
		Table: inflight.NewTable("", nil),
		Find:  func(state.Kind, string) (*state.Pod, state.Record) { return nil, state.Record{} },
		Pod:   func(string) *state.Pod { return nil },
	}
}

func (m *Monitor) begun(method string, request proto.Message, ago time.Duration) *inflight.Call {
	raw, _ := proto.Marshal(request)
	c := &inflight.Call{Method: method, Request: raw, Began: time.Now().Add(-ago)}
	m.Table.Begin(c)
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
		monitor := newMonitor()
		c := monitor.begun(tc.method, tc.request, tc.age)
		core, logged := observer.New(zap.WarnLevel)
		monitor.Log = zap.New(core)
		monitor.logStuck()
		monitor.logStuck()
		stuck, told, toldAgain := monitor.InFlight()[0].GetStuck(), logged.Len() > 0, logged.Len() > 1
		c.End()
		if slow := monitor.news(c, nil) != nil; stuck != tc.stuck || told != stuck || toldAgain || slow != tc.slow || len(monitor.InFlight()) > 0 {
			t.Errorf("%+v: stuck %t, told %t and %t, slow %t", tc, stuck, told, toldAgain, slow)
		}
	}
}

func TestRepeatedFailuresShareAnEntry(t *testing.T) {
	monitor, news := newMonitor(), 0
	fail := func(uid string, err error) {
		request := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Uid: uid}}}
		if monitor.news(monitor.begun("RunPodSandbox", request, 0), err) != nil {
			news++
		}
	}
	for i := range 3 {
		fail("a", fmt.Errorf("no network for sandbox %d", i))
	}
	monitor.news(monitor.begun("ContainerStatus", nil, 0), status.Error(codes.NotFound, "gone"))
	if recent := monitor.Recent(); news != 1 || len(recent) != 1 || recent[0].GetCount() != 3 || recent[0].GetError() != "no network for sandbox 2" {
		t.Errorf("%d were news, and it has %v", news, recent)
	}
	for i := range 2 * maxRecent {
		fail(fmt.Sprint(i), errors.New(strings.Repeat("é", maxError)))
	}
	if recent := monitor.Recent(); len(recent) != maxRecent || len(recent[0].GetError()) > maxError {
		t.Errorf("it has %d, with errors of %d bytes", len(recent), len(recent[0].GetError()))
	}
}

func TestNoSecretIsTold(t *testing.T) {
	monitor := newMonitor()
	pull := &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: "app"}, Auth: &runtimeapi.AuthConfig{Password: "hunter2"}}
	monitor.news(monitor.begun("PullImage", pull, 0), errors.New("denied"))
	monitor.news(monitor.begun("ExecSync", &runtimeapi.ExecSyncRequest{Cmd: []string{"login hunter2"}}, 0), errors.New(`exec: "login hunter2": not found`))
	if told := fmt.Sprint(monitor.Recent()); strings.Contains(told, "hunter2") || !strings.Contains(told, "app") || !strings.Contains(told, "login") {
		t.Error(told)
	}
}

// BenchmarkRoutineCall is all that a hot read pays.
func BenchmarkRoutineCall(b *testing.B) {
	monitor, c := newMonitor(), &inflight.Call{Method: "ContainerStatus", Began: time.Now()}
	for b.Loop() {
		monitor.Table.Begin(c)
		c.End()
		monitor.Ended(c, nil)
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
		if outline := string(Outline(&inflight.Call{Method: method, Request: wire})); strings.Contains(outline, "hunter2") || !strings.Contains(outline, "named") {
			t.Errorf("%s: %q", method, outline)
		}
	}
}

func TestARunOfFailuresEnds(t *testing.T) {
	monitor, pod := newMonitor(), state.New("a", time.Now())
	monitor.Pod = func(uid string) *state.Pod { return map[string]*state.Pod{"a": pod}[uid] }
	end := func(method, uid string, err error) {
		request := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Uid: uid}}}
		monitor.news(monitor.begun(method, request, 0), err)
	}
	expect := func(when string, count, failing int32) {
		t.Helper()
		if recent := monitor.Recent(); recent[len(recent)-1].GetCount() != count || recent[len(recent)-1].GetFailing() != failing {
			t.Errorf("%s: want %d calls of which %d are failing, got %v", when, count, failing, recent)
		}
	}
	broken := errors.New("no network")
	end("RunPodSandbox", "a", broken)
	end("RunPodSandbox", "a", broken)
	end("RunPodSandbox", "b", nil)
	end("ListContainers", "", nil)
	expect("after other successes", 2, 2)
	end("RunPodSandbox", "a", nil)
	expect("after its own", 2, 0)
	end("RunPodSandbox", "a", broken)
	expect("at the next failure", 3, 1)
	pod = nil
	expect("once the pod has left", 3, 0)

	end("ImageFsInfo", "", status.Error(codes.Unavailable, "connection refused"))
	expect("while the runtime is down", 1, 1)
	end("ListContainers", "", nil)
	expect("once it answers anything", 1, 0)
}
