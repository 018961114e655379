package shim

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// diskCase is a change that a crash must not lose once a call has got to some point.
type diskCase struct {
	policy state.RestartPolicy
	// setUp begins with a sandbox in which main runs.
	setUp, call func(*scene)
	// The pod's text on disk has one and lacks the other, which was not so before the call.
	has, lacks string
}

// play calls watch just before the call, with a check to make at the point in question.
func (c diskCase) play(t *testing.T, watch func(s *scene, check func())) {
	pod := podWith(cmp.Or(c.policy, state.Always), "main", "next")
	pod.origin, pod.spec.Init = "file", []string{"init"}
	playScene(t, pod, func(s *scene) {
		s.noLoops, s.apiSynced = true, true
		s.config.Annotations["kubernetes.io/config.seen"] = "first"
		s.config.Linux = nil
		s.begin("main")
		if c.setUp != nil {
			c.setUp(s)
		}
		s.pass(time.Second)
		stored := func() bool {
			text, _, _ := strings.Cut(string(s.disk[s.pod.uid]), `"removed":[`) // no rule reads what follows
			return strings.Contains(text, c.has) && (c.lacks == "" || !strings.Contains(text, c.lacks))
		}
		s.expect("on disk before the call", false, stored())
		checks := 0
		watch(s, func() {
			if checks++; !stored() {
				s.failf("too early: the disk has %s", s.disk[s.pod.uid])
			}
		})
		c.call(s)
		s.expect("the call got that far", true, checks > 0)
	})
}

func createNext(s *scene)   { s.must(s.create(s.as(s.theKubelet()), "next")) }
func kubeletStops(s *scene) { s.must(s.stopMain(s.theKubelet())) }

func TestACallWaitsForTheDiskBeforeItIsForwarded(t *testing.T) {
	finishMain := func(s *scene) { s.finish("main", 0) }
	for name, c := range map[string]diskCase{
		"a start":          {setUp: createNext, call: func(s *scene) { s.must(s.startCreated("next")) }, has: `"starting":true`},
		"a stop":           {call: kubeletStops, has: `"stopped":true`},
		"a sandbox's stop": {call: (*scene).stopSandbox, has: `"stopped":true`},
		"a second stop, during the first one's write": {call: func(s *scene) {
			s.act(func() { kubeletStops(s) })
			s.pass(time.Millisecond)
			s.must(s.stopMain(crictl))
			s.pass(time.Second)
		}, has: `"stopped":true`},
		"a stop after a preStop hook has ended the container": {setUp: finishMain, call: kubeletStops, has: `"stopped":true`},
		"a removal": {setUp: finishMain, call: func(s *scene) { s.removeMain(crictl) }, has: `"hidden":true`},
		"a sandbox that runs the init containers again": {setUp: func(s *scene) {
			s.start("init")
			s.finish("init", 0)
			s.stopSandbox()
		}, call: func(s *scene) { s.must(s.run(s.theKubelet(), 1)) }, has: `"past":true`},
		"a sandbox that begins a new life": {setUp: (*scene).stopSandbox, call: func(s *scene) {
			s.config.Annotations["kubernetes.io/config.seen"] = "second"
			s.must(s.run(s.theKubelet(), 0))
		}, has: `"seen":"second"`},
		"a container that the kubelet creates without what it removed": {setUp: func(s *scene) {
			finishMain(s)
			s.removeMain(s.theKubelet())
			s.pass(time.Minute)
			s.unlocked(func() { s.proxy.reconciler.Turn(s.ctx, s.pod.uid); s.proxy.ledger.Flush() })
		}, call: createNext, lacks: `"name":"main"`},
	} {
		t.Run(name, func(t *testing.T) {
			c.play(t, func(s *scene, check func()) {
				s.beforeRuntime = func(method, _ string) (time.Duration, error) {
					if changesRuntime(method) {
						check()
					}
					return 0, nil
				}
			})
		})
	}
}

// stream opens a stream on which the runtime sends these messages.
func (s *scene) stream(method string, messages ...proto.Message) {
	s.streamed = messages
	s.must(simClient{w: s.world, caller: s.theKubelet()}.Invoke(s.ctx, method, &emptypb.Empty{}, &emptypb.Empty{}))
}

func TestAReplyWaitsForTheDisk(t *testing.T) {
	exitMain := func(s *scene) { s.exit("main", 3) }
	loseMain := func(s *scene) {
		exitMain(s)
		s.runtime.Lose(s.ids["main"])
	}
	// The ledger learns from the list, whose own reply has no result in it.
	listed := func(then func(*scene)) func(*scene) {
		return func(s *scene) {
			check := s.beforeReply
			s.beforeReply = nil
			s.list(s.theKubelet())
			s.beforeReply = check
			then(s)
		}
	}
	status := func(s *scene) { s.status(s.theKubelet(), s.ids["main"]) }
	for name, c := range map[string]diskCase{
		"an exit in a status":       {setUp: exitMain, call: status, has: `"exitCode":3`},
		"an exit that a list found": {setUp: exitMain, call: listed(status), has: `"exitCode":3`},
		"an exit in an event": {setUp: exitMain, call: func(s *scene) {
			s.stream(runtimeapi.RuntimeService_GetContainerEvents_FullMethodName,
				&runtimeapi.ContainerEventResponse{ContainersStatuses: []*runtimeapi.ContainerStatus{s.record(s.ids["main"])}})
		}, has: `"exitCode":3`},
		"an exit that the proxy's own question found first": {setUp: exitMain, call: func(s *scene) {
			s.unlocked(func() { _ = s.proxy.observer.Confirm(s.ctx, s.pod.uid) })
			status(s)
		}, has: `"exitCode":3`},
		"a tombstone in a status":     {policy: state.Never, setUp: loseMain, call: status, has: `"lost":true`},
		"a tombstone that a list had": {policy: state.Never, setUp: loseMain, call: listed(status), has: `"lost":true`},
		"a tombstone of a container that may still run": {policy: state.Never, setUp: func(s *scene) {
			s.pod.noCgroup = true
			s.runtime.Lose(s.ids["main"])
		}, call: listed(status), has: `"mayRun":true`},
		"a status in the pod of a lost container whose start was rejected": {setUp: func(s *scene) {
			createNext(s)
			s.answer("Container", 0, errBusy) // its start, and the status that follows
			s.expect("the start fails", true, s.startCreated("next") != nil)
			s.beforeRuntime = nil
			s.runtime.Lose(s.ids["next"])
		}, call: listed(status), lacks: `"name":"next"`},
	} {
		t.Run(name, func(t *testing.T) {
			c.play(t, func(s *scene, check func()) { s.beforeReply = check })
		})
	}
}

func TestNoListAndNoOtherPodsStatusWaitsForTheDisk(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.noLoops = true
		s.begin("main")
		s.pass(time.Second)
		s.exit("main", 3)
		s.list(s.theKubelet())
		s.stream(runtimeapi.RuntimeService_StreamContainers_FullMethodName)
		_, err := s.as(s.theKubelet()).ContainerStatus(s.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: "another pod's"})
		s.expect("it fails", true, err != nil)
		_, known := s.proxy.ledger.Record(state.Container, s.ids["main"])
		s.expect("the ledger has the exit", true, known.ExitCode == 3)
		s.expect("the disk has it", false, strings.Contains(string(s.disk[s.pod.uid]), `"exitCode":3`))
	})
}

// These send no message through the handler, so the point is their return.
func TestAnErrorAnOrderAndAnActionWaitForTheDisk(t *testing.T) {
	order := func(in state.Input) func(*scene) {
		return func(s *scene) {
			var refusal *state.Refusal
			s.unlocked(func() { _, refusal = daemon{s.proxy.Server}.Order(s.ctx, s.proxy.ledger.Pod(s.pod.uid), in) })
			s.expect("the order is refused", false, refusal != nil)
		}
	}
	for name, c := range map[string]diskCase{
		"a rejected start": {setUp: createNext, call: func(s *scene) {
			s.answer("Container", 0, errBusy) // its start, and the status that follows
			s.expect("the start fails", true, s.startCreated("next") != nil)
		}, has: `"startFailed":true`},
		"forget": {setUp: func(s *scene) { s.finish("main", 0) }, call: order(state.Forget{}), has: `"past":true`},
		"seal":   {call: order(state.Seal{Force: true}), has: `"sealed":true`},
		"a cgroup that is about to be removed": {call: func(s *scene) {
			s.unlocked(func() { s.proxy.observer.Step(s.pod.uid, state.CgroupFound{Path: "/found"}) })
		}, has: `"cgroup":"/found"`},
	} {
		t.Run(name, func(t *testing.T) {
			var check func()
			call := c.call
			c.call = func(s *scene) {
				call(s)
				check()
			}
			c.play(t, func(_ *scene, onDisk func()) { check = onDisk })
		})
	}
}
