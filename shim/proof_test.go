package shim

import (
	"testing"
	"time"

	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

// These tests put the driver where a timeout, a failed look or an absence could pass for proof.

func (s *scene) expectReclaimed(when string, want bool) {
	s.pass(time.Minute)
	s.expect(when+", the volume is reclaimed", want, !s.pod.volume)
	s.expect(when+", the sandbox is stopped", want, s.sandboxes(s.pod.uid)[0].GetState() != ready)
}

func TestAStopByABypassingKubeletIsNoEnd(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin("main")
		s.replaceKubelet(true)
		s.must(s.stopMain(s.theKubelet()))
		s.expectReclaimed("during the pull of a new image", false)
		s.killKubelet()
		s.expectReclaimed("with no kubelet", false)
	})
}

func TestNothingIsReclaimedWhileAKubeletBypassesTheProxy(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin("main")
		s.finish("main", 0)
		s.replaceKubelet(true) // within the grace
		s.expectReclaimed("while it runs", false)
		s.reportEnded(s.pod)
		s.expectReclaimed("on the API server's word", false)
		s.killKubelet()
		s.expectReclaimed("once it has stopped", true)
	})
}

func TestAReleaseThatIsNotConfirmedWaits(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin("main")
		s.finish("main", 0)
		s.answer("ListContainers", 0, errBusy)
		s.expectReclaimed("while the runtime lists nothing", false)
		s.beforeRuntime = nil
		s.expectReclaimed("once it does", true)
	})
}

func TestAForgottenContainerWithNoCgroupKeepsItsVolumeUntilAReboot(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.runtime = fakeruntime.New("cri-o", "1.37.0") // which has no tasks to ask for
		s.begin("main")
		s.proxy.observer.Search = s.proxy.observer.SearchNode
		s.proxy.observer.Cgroups = func() (*cgroups.Tree, error) { return &cgroups.Tree{}, nil }
		s.runtime.Lose(s.ids["main"])
		s.expectReclaimed("once the runtime has forgotten it", false)

		s.pod.noCgroup = true
		s.reboot()
		s.startProxy()
		s.pass(time.Minute)
		s.expect("after a reboot, it has its volume", false, s.pod.volume)
	})
}

// A machine's container has no process or cgroup on the node, so to find none proves nothing.
func TestASearchProvesTheEndOnlyOfAContainerThatRanOnTheNode(t *testing.T) {
	const config = `{"containerd": {"defaultRuntimeName": "vm", "runtimes": {
		"vm": {"runtimeType": "io.containerd.kata.v2"}, "nvidia": {"runtimeType": "io.containerd.runc.v2"}}}}`
	for _, tc := range []struct {
		config, handler string
		searched        bool
	}{{config, "nvidia", true}, {config, "vm", false}, {config, "", false}, {"", "crun", true}, {"", "kata", false}} {
		r := newRig(t, func(r *rig) { r.runtime.Info = map[string]string{"config": tc.config} })
		_, err := r.kubelet.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: staticPod("pod"), RuntimeHandler: tc.handler})
		check.Must(t, err)
		expect(t, "a search counts for handler "+tc.handler, tc.searched, r.server.observer.RunsOnHost(t.Context(), r.server.ledger.Pod("pod")))
	}
}

func TestAnUnreadableKubeletRootExpiresNoPod(t *testing.T) {
	playScene(t, simPod{origin: "file", spec: state.Spec{Policy: state.Never, Main: []string{"main"}}}, func(s *scene) {
		s.begin("main")
		s.finish("main", 0)
		s.stopSandbox()
		s.prune(false)
		s.pass(time.Second)
		s.crashProxy() // so that two days pass with no ticks
		s.pass(48 * time.Hour)
		s.startProxy()
		s.expect("before", "main=0", s.sees(s.theKubelet()))

		s.rootUnreadable = true
		s.pass(2 * time.Second)
		s.rootUnreadable = false
		s.expect("after", "main=0", s.sees(s.theKubelet()))
		s.expectRefused("a new sandbox", s.run(s.theKubelet(), 0))
	})
}

func TestASlowStatusDuringASiblingsStartIsNoBypass(t *testing.T) {
	for name, c := range map[string]struct {
		status        time.Duration
		createdUnseen bool
	}{
		"created through the proxy":                      {observe.Briefly + time.Second, false},
		"created unseen":                                 {observe.Briefly + time.Second, true},
		"created unseen, and the start gives up waiting": {observe.Patiently + time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			playScene(t, podWith(state.Never, "done", "sibling"), func(s *scene) {
				s.begin("done")
				s.finish("done", 0)
				s.runtime.Lose(s.ids["done"])
				s.expect("before", "done=0", s.sees(s.theKubelet()))

				s.answer("ContainerStatus", c.status, nil)
				s.must(s.create(s.client(s.theKubelet(), c.createdUnseen), "sibling"))
				s.must(s.startCreated("sibling"))
				s.pass(time.Minute)
				s.expect("a bypass is logged", false, s.logged(string(state.EventBypassed)))
				s.expect("after", "done=0 sibling", s.sees(s.theKubelet()))
			})
		})
	}
}

func TestARuntimeThatIsSlowInEveryCallIsProtectedAndLogged(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.answer("", observe.Briefly+100*time.Millisecond, nil)
		s.begin("main")
		s.exit("main", 3)
		s.pass(30 * time.Second) // only the proxy asks, and never waits long enough
		s.runtime.Lose()
		s.expect("containers", "main=3", s.sees(s.theKubelet()))
		s.expectRefused("a new sandbox", s.run(s.theKubelet(), 0))
		s.expect("the slowness is logged", true, s.logged("the runtime is slow"))
	})
}

func TestARunIsRememberedThoughNoStatusOfItWasEverAnswered(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.answer("Status", time.Hour, nil)
		s.begin("main")
		s.exit("main", 3)
		s.runtime.Lose()
		s.beforeRuntime = nil
		s.expectRefused("a new sandbox", s.run(s.theKubelet(), 0))
		s.expect("containers", "main=255", s.sees(s.theKubelet()))
	})
}

func TestAnExitAfterAFailedStopIsItsOwnOnlyIfTheRuntimeRejectedTheStop(t *testing.T) {
	for name, c := range map[string]struct {
		takes   time.Duration
		refused bool
	}{
		"rejected":  {0, true},
		"timed out": {time.Hour, false},
	} {
		t.Run(name, func(t *testing.T) {
			playScene(t, podWith(state.OnFailure, "main", "sibling"), func(s *scene) {
				s.noLoops = true // the stop itself must find out that the container ran on
				s.begin("main", "sibling")
				s.answer("StopContainer", c.takes, errBusy)
				s.expect("the stop fails", true, s.stopMain(s.theKubelet()) != nil)
				s.finish("main", 0)
				if err := s.create(s.as(s.theKubelet()), "main"); c.refused {
					s.expectRefused("another run", err)
				} else {
					s.must(err)
				}
			})
		})
	}
}

func TestAnExitAfterAnUnansweredFanOutIsNotItsOwnThoughTheSandboxsStopIsRejected(t *testing.T) {
	playScene(t, podWith(state.OnFailure, "main", "sibling"), func(s *scene) {
		s.begin("main", "sibling")
		s.beforeRuntime = func(method, _ string) (time.Duration, error) {
			switch method {
			case "StopContainer":
				return time.Hour, errBusy
			case "StopPodSandbox":
				return 0, errBusy
			}
			return 0, nil
		}
		_, err := s.as(s.theKubelet()).StopPodSandbox(s.ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: s.sandbox})
		s.expect("the stop is rejected", status.Code(errBusy), status.Code(err))
		s.expect("meanwhile", "main sibling", s.sees(crictl))
		s.finish("main", 0) // as it would on the signal of a stop that came late
		s.must(s.create(s.as(s.theKubelet()), "main"))
	})
}

// refusals has a caller read every status after each refusal, and ask again up to ten times.
func (s *scene) refusals(by state.Caller) (n int) {
	for ; n < 10; n++ {
		err := s.create(s.as(by), "main")
		if err == nil {
			break
		}
		s.expectRefused("another run", err)
		_, err = s.as(by).PodSandboxStatus(s.ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: s.sandbox})
		s.must(err)
		s.sees(by)
	}
	return n
}

func TestOnlyTheKubeletHasAValveForItsPod(t *testing.T) {
	for name, before := range map[string]func(*scene){
		"alone": func(*scene) {},
		"after a refusal to crictl, which reads nothing": func(s *scene) { s.expectRefused("crictl", s.create(s.as(crictl), "main")) },
		"after crictl has insisted":                      func(s *scene) { s.expect("refusals to crictl", 10, s.refusals(crictl)) },
		"after requests with only the image collector's reads between": func(s *scene) {
			nudged := false
			for range 10 {
				s.expectRefused("the kubelet", s.create(s.as(s.theKubelet()), "main"))
				for _, listed := range s.list(s.theKubelet()) {
					nudged = nudged || listed.GetMetadata().GetName() == "cri-ledger-nudge"
					s.expect("the status of a listed container", listed.GetId(), s.status(s.theKubelet(), listed.GetId()).GetId())
				}
			}
			s.expect("a list had the nudge", true, nudged)
		},
		"after requests with only lists and crictl's reads between": func(s *scene) {
			for range 10 {
				s.expectRefused("the kubelet", s.create(s.as(s.theKubelet()), "main"))
				s.list(s.theKubelet())
				s.sees(crictl)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			playScene(t, podWith(state.Never, "main", "sibling"), func(s *scene) {
				s.begin("main", "sibling")
				s.finish("main", 0)
				s.runtime.Lose(s.ids["main"])
				before(s)
				s.expect("refusals to the kubelet", 3, s.refusals(s.theKubelet()))
			})
		})
	}
}

func TestPrunedInitContainersDoNotComeBackInTheNextInitialisation(t *testing.T) {
	pod := podWith(state.Always, "main")
	pod.spec.Init = []string{"one", "two"}
	for name, hidden := range map[string]bool{"hidden before it": true, "lost during it": false} {
		t.Run(name, func(t *testing.T) {
			playScene(t, pod, func(s *scene) {
				s.podsAPISynced = true
				s.begin()
				for _, name := range pod.spec.Init {
					s.start(name)
					s.finish(name, 0)
				}
				one, two := s.ids["one"], s.ids["two"]
				s.start("main")
				if hidden {
					s.prune(false)
					s.expect("after the prune", "main", s.sees(s.theKubelet()))
				}
				s.stopSandbox()

				s.removeMain(s.theKubelet())
				s.must(s.run(s.theKubelet(), 1))
				s.start("one")
				s.runtime.Lose(one, two)
				s.finish("one", 0)
				s.expect("in the new sandbox", "one=0", s.sees(s.theKubelet()))
				s.crashProxy()
				s.startProxy()
				s.replaceKubelet(false)
				s.expect("after restarts", "one=0", s.sees(s.theKubelet()))
			})
		})
	}
}
