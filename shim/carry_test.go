package shim

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// hold has the runtime hold a method until release. A call that is cancelled meanwhile has no effect.
func (r *rig) hold(method string) (arrived <-chan struct{}, release func()) {
	arrivals, released := make(chan struct{}, 8), make(chan struct{})
	r.runtime.SetHook(func(ctx context.Context, called, _ string) error {
		if called == method {
			arrivals <- struct{}{}
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return arrivals, func() { close(released) }
}

func TestAStartOutlivesItsCallerOnlyIfUndoingItWouldFailThePod(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*scene)
		carried bool
	}{
		"a Never pod":    {func(*scene) {}, true},
		"another's hook": {func(s *scene) { s.pod.listing.Spec.PostStart = []string{"other"} }, true},
		"its own hook":   {change: func(s *scene) { s.pod.listing.Spec.PostStart = []string{"main"} }},
		"OnFailure":      {change: func(s *scene) { s.pod.listing.Spec.Policy = state.OnFailure }},
		"no spec":        {change: func(s *scene) { s.apiSynced = false }},
		"observe mode":   {change: func(s *scene) { s.observe = true }},
		"CRI-O":          {change: func(s *scene) { s.runtime = fakeruntime.New("cri-o", "1.37.0") }},
	} {
		t.Run(name, func(t *testing.T) {
			playScene(t, podWith(state.Never, "main", "other"), func(s *scene) {
				c.change(s)
				s.begin()
				s.expect("the call to the runtime went on", c.carried, s.leaveAStart(5*time.Second) >= 5*time.Second)
			})
		})
	}
}

// leaveAStart has the kubelet leave a slow start after a second, and returns how long the proxy was at it.
func (s *scene) leaveAStart(slow time.Duration) time.Duration {
	s.must(s.create(s.as(s.theKubelet()), "main"))
	s.answer("StartContainer", slow, nil)
	ctx, leave := context.WithCancel(s.ctx)
	defer time.AfterFunc(time.Second, leave).Stop()
	began := time.Now()
	_, err := s.as(s.theKubelet()).StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: s.ids["main"]})
	s.expect("the caller has left", true, err != nil)
	return time.Since(began)
}

func TestACarriedStartIsBounded(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin()
		s.expect("it ended in time", true, s.leaveAStart(time.Hour) < state.CarryTime+time.Minute)
	})
}

func TestACarriedStartEndsWhenItsSandboxIsStopped(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin()
		s.act(func() {
			s.pass(3 * time.Second)
			s.stopSandbox()
		})
		s.expect("it ended with the stop", true, s.leaveAStart(time.Minute) < 5*time.Second)
		s.pass(5 * time.Second)
	})
}

func TestNoSecondCopyIsMadeOfAContainerWhoseStartIsCarried(t *testing.T) {
	for name, slow := range map[string]time.Duration{"it waits for the first": 6 * time.Second, "it waits no longer": time.Minute} {
		t.Run(name, func(t *testing.T) {
			playScene(t, podWith(state.Never, "main"), func(s *scene) {
				s.begin()
				s.act(func() {
					s.pass(3 * time.Second)
					began := time.Now()
					s.expectRefused("a second copy", s.create(s.as(s.theKubelet()), "main"))
					s.expect("the kubelet is soon free to end the pod", true, time.Since(began) < 6*time.Second)
				})
				s.leaveAStart(slow)
				s.expectRefused("from a cache that still has it as created", s.create(s.as(s.theKubelet()), "main"))
				s.expect("the containers", "main", s.sees(s.theKubelet()))
			})
		})
	}
}

func TestAKubeletDoesNotGetFromALostHookOrStopToAKill(t *testing.T) {
	for name, option := range map[string]func(*rig){
		"enforce": func(*rig) {}, "observe": func(r *rig) { r.cfg.Mode = config.Observe }, "forward": func(r *rig) { r.cfg.ForwardOnly = true },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, option)
			sandbox, other := r.kubelet.run(staticPod("pod")), r.kubelet.run(staticPod("other"))
			id := r.kubelet.start(sandbox, "pod", "main")
			// This is what a process with no store leaves when it crashes.
			entry, err := r.server.calls.Table.Journal.Begin(inflight.Trace{Trace: state.Trace{Verb: state.Hook, Caller: "kubelet", Target: id}, Method: "ExecSync"})
			check.Must(t, err)
			entry.Leave()
			r.restart()

			stop := func() codes.Code {
				_, err := r.kubelet.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 30})
				return status.Code(err)
			}
			stopSandbox := func(id string) codes.Code {
				_, err := r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
				return status.Code(err)
			}
			expect(t, "the stop that follows the hook", codes.Unavailable, stop())
			r.restart() // which leaves no trace of a loss, like any gap in which a stop has failed
			expect(t, "the kill, at the kubelet's first try", codes.Unavailable, stopSandbox(sandbox))
			expect(t, "the kill that follows the stop", codes.Unavailable, stopSandbox(sandbox))
			expect(t, "a sandbox in which nothing runs", codes.OK, stopSandbox(other))
			expect(t, "meanwhile", "pod/main=running", r.direct.sees())
			check.Eventually(t, "the kubelet's next try", func() bool { return stop() == codes.OK })
			expect(t, "the sandbox's stop after that", codes.OK, stopSandbox(sandbox))
		})
	}
}

func TestTheFirstProxyOfABootFailsNoStop(t *testing.T) {
	r := newRig(t)
	sandbox := r.kubelet.run(staticPod("pod"))
	r.kubelet.start(sandbox, "pod", "main")
	_, err := r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	check.Must(t, err)
}

func TestCallsGoOnWhenTheRuntimesSocketFileIsGone(t *testing.T) {
	r := newRig(t, func(r *rig) { r.cfg.Store = func(syscall.Conn) {} })
	r.kubelet.sandboxes()
	check.Must(t, os.Remove(r.cfg.RuntimeEndpoint))
	r.kubelet.start(r.kubelet.run(staticPod("pod")), "pod", "main")
	expect(t, "the kubelet sees", "pod/main=running", r.kubelet.sees())
}

// succeed retires the rig's server, and starts another on the same socket.
func (r *rig) succeed(socket *os.File) {
	check.Must(r.t, r.server.Retire())
	var err error
	r.cfg.Listener, err = net.FileListener(socket)
	check.Must(r.t, err)
	r.start(r.server.Sockets()...)
}

func activated(socket **os.File) func(*rig) {
	return func(r *rig) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.cfg.Listen})
		check.Must(r.t, err)
		listener.SetUnlinkOnClose(false)
		*socket, err = listener.File()
		check.Must(r.t, err)
		r.t.Cleanup(func() { _ = (*socket).Close() })
		r.cfg.Listener = listener
	}
}

func TestARetiredServerRelaysItsCallsWhileTheNextHasTheLedger(t *testing.T) {
	var socket *os.File
	r := newRig(t, activated(&socket))
	r.finished("done", 3)
	id := r.kubelet.start(r.kubelet.run(staticPod("database")), "database", "main")
	arrived, release := r.hold("StopContainer")
	stopped, before := make(chan error), r.kubelet
	go func() {
		_, err := before.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: id})
		stopped <- err
	}()
	<-arrived
	r.kubelet.sees()

	r.succeed(socket)
	r.runtime.Lose(r.direct.containers(&runtimeapi.ContainerFilter{LabelSelector: labels("done")})[0].GetId())
	expect(t, "what the earlier client sees", "database/main=running done/main=3", before.sees())
	release()
	check.Must(t, <-stopped)
}

// stored stands for systemd's store, which no Server needs to pass its calls to the next.
func stored(r *rig) { r.cfg.Store = func(syscall.Conn) {} }

func TestTheNextServerFinishesACallAndTellsTheLedger(t *testing.T) {
	var socket *os.File
	r := newRig(t, activated(&socket), stored)
	kubelet := r.connect(r.cfg.Listen)
	sandbox := kubelet.run(staticPod("pod"))
	first := kubelet.start(sandbox, "pod", "init")
	r.runtime.Exit(first, 0)
	_, err := kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	check.Must(t, err)
	through := func(method string, call func() error) {
		arrived, release := r.hold(method)
		ended := make(chan error)
		go func() { ended <- call() }()
		<-arrived
		for range 2 {
			r.succeed(socket)
			kubelet.sees()
			expect(t, "calls in flight", method, r.server.calls.InFlight()[0].GetMethod())
		}
		release()
		check.Must(t, <-ended)
		expect(t, "repeats of "+method, 0, len(arrived))
	}

	through("RemoveContainer", func() error {
		_, err := kubelet.RemoveContainer(t.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: first})
		return err
	})
	again := staticPod("pod")
	again.Metadata.Attempt = 1
	through("RunPodSandbox", func() (err error) {
		sandbox, err = kubelet.tryRun(again)
		return err
	})
	_, made := r.server.ledger.Record(state.Sandbox, sandbox)
	expect(t, "the ledger's sandbox", state.Running, made.State)
	expect(t, "the init container that was cleared for it", "", kubelet.sees())
}

func TestAStopThatWasOnlyForwardedIsNoOwnExit(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin("main")
		s.sees(crictl)
		s.must(s.journal.MarkUnwatched())
		s.unlocked(func() { s.proxy.catchUp(state.Unwatched{}) })
		s.finish("main", 137)
		s.must(s.create(s.as(s.theKubelet()), "main"))
	})
}

func TestMetricsWaitForTheirPort(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	r := newRig(t, func(r *rig) { r.cfg.MetricsAddress = taken.Addr().String() })
	fault := func() string {
		reply, err := r.admin.Status(t.Context(), &adminpb.StatusRequest{})
		check.Must(t, err)
		return reply.GetMetricsError()
	}
	r.finished("pod", 0)
	expect(t, "the fault names its cause", true, strings.Contains(fault(), "address already in use"))
	check.Must(t, taken.Close())
	check.Eventually(t, "the port", func() bool { return fault() == "" })
	code, _ := r.get("/healthz")
	expect(t, "the answer", http.StatusOK, code)
}
