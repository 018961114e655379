package shim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

const crictl = state.Other

// scene is the simulated node with one pod, no random faults, and a kubelet that
// makes only the calls that the test makes for it.
type scene struct {
	*world

	ctx     context.Context
	pod     *simPod
	config  *runtimeapi.PodSandboxConfig
	sandbox string            // the newest
	ids     map[string]string // the newest container of each name
}

func podWith(policy state.RestartPolicy, containers ...string) simPod {
	return simPod{origin: state.FromAPI, spec: state.Spec{Policy: policy, Main: containers}}
}

// playScene leaves it to play to start the proxy.
func playScene(t *testing.T, pod simPod, play func(*scene)) {
	t.Helper()
	simulate(t, 1, func(w *world) {
		pod.uid, pod.dir, pod.volume = "pod", 100, true
		pod.list("")
		w.pods, w.apiSynced = []*simPod{&pod}, pod.origin == state.FromAPI
		s := &scene{world: w, ctx: context.Background(), pod: &pod, config: staticPod(pod.uid), ids: map[string]string{}}
		s.config.Annotations["kubernetes.io/config.source"] = string(pod.origin)
		s.replaceKubelet(false)
		play(s)
	})
}

// begin starts the proxy, a sandbox and these containers.
func (s *scene) begin(containers ...string) {
	s.startProxy()
	s.must(s.run(s.theKubelet(), 0))
	for _, name := range containers {
		s.start(name)
	}
}

func (s *scene) replaceKubelet(bypassing bool) {
	s.killKubelet()
	s.kubelets++
	s.kubelet = &simKubelet{caller: state.Caller(fmt.Sprint("kubelet", s.kubelets)), direct: bypassing, began: time.Now(), kill: func() {}}
	s.tell("%s starts (bypassing: %t)", s.kubelet.caller, bypassing)
}

func (s *scene) theKubelet() state.Caller { return s.kubelet.caller }

func (s *scene) as(caller state.Caller) runtimeapi.RuntimeServiceClient {
	return s.client(caller, caller != crictl && s.kubelet.direct)
}

func (s *scene) must(err error) {
	if err != nil {
		s.failf("a call failed: %v", err)
	}
}

func (s *scene) expect(what string, want, got any) {
	if want != got {
		s.failf("%s: want %v, got %v", what, want, got)
	}
}

func (s *scene) expectRefused(what string, err error) {
	s.expect(what, codes.FailedPrecondition, status.Code(err))
}

func (s *scene) logged(message string) bool {
	return slices.ContainsFunc(s.story, func(line string) bool { return strings.Contains(line, "log: "+message) })
}

// answer has the runtime take longer over the methods whose names contain part, and fail them if err is set.
func (s *scene) answer(part string, longer time.Duration, err error) {
	s.beforeRuntime = func(method, _ string) (time.Duration, error) {
		if strings.Contains(method, part) {
			return longer, err
		}
		return 0, nil
	}
}

func (s *scene) run(by state.Caller, attempt uint32) error {
	s.config.Metadata.Attempt = attempt
	reply, err := s.as(by).RunPodSandbox(s.ctx, &runtimeapi.RunPodSandboxRequest{Config: s.config})
	if err == nil {
		s.sandbox = reply.GetPodSandboxId()
	}
	return err
}

func (s *scene) create(c runtimeapi.RuntimeServiceClient, name string) error {
	reply, err := c.CreateContainer(s.ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId: s.sandbox, Config: &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: name}, Labels: labels(s.pod.uid)},
	})
	if id := reply.GetContainerId(); err == nil {
		s.ids[name], s.processes[id] = id, &process{id: id, pod: s.pod, sandbox: s.sandbox, name: name}
	}
	return err
}

func (s *scene) startCreated(name string) error {
	_, err := s.as(s.theKubelet()).StartContainer(s.ctx, &runtimeapi.StartContainerRequest{ContainerId: s.ids[name]})
	return err
}

func (s *scene) start(name string) {
	s.must(s.create(s.as(s.theKubelet()), name))
	s.must(s.startCreated(name))
}

func (s *scene) exit(name string, code int32) { s.end(s.processes[s.ids[name]], code) }

// finish ends a container, and lets the proxy learn of it.
func (s *scene) finish(name string, code int32) {
	s.exit(name, code)
	s.sees(crictl)
}

func (s *scene) stopMain(by state.Caller) error {
	_, err := s.as(by).StopContainer(s.ctx, &runtimeapi.StopContainerRequest{ContainerId: s.ids["main"]})
	return err
}

func (s *scene) stopSandbox() {
	_, err := s.as(s.theKubelet()).StopPodSandbox(s.ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: s.sandbox})
	s.must(err)
}

func (s *scene) removeMain(by state.Caller) {
	_, err := s.as(by).RemoveContainer(s.ctx, &runtimeapi.RemoveContainerRequest{ContainerId: s.ids["main"]})
	s.must(err)
}

func (s *scene) list(by state.Caller) []*runtimeapi.Container {
	reply, err := s.as(by).ListContainers(s.ctx, &runtimeapi.ListContainersRequest{})
	s.must(err)
	return reply.GetContainers()
}

func (s *scene) status(by state.Caller, id string) *runtimeapi.ContainerStatus {
	reply, err := s.as(by).ContainerStatus(s.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if status.Code(err) != codes.NotFound {
		s.must(err)
	}
	return reply.GetStatus()
}

// sees lists the containers and reads each status. It describes one that has exited as NAME=CODE.
func (s *scene) sees(by state.Caller) string {
	var words []string
	for _, listed := range s.list(by) {
		if c := s.status(by, listed.GetId()); c.GetState() == exited {
			words = append(words, fmt.Sprint(c.GetMetadata().GetName(), "=", c.GetExitCode()))
		} else if c != nil {
			words = append(words, c.GetMetadata().GetName())
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}
