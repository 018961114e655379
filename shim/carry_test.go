package shim

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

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

func TestAStartOutlivesItsCallerUnlessNobodyWouldRunItsHook(t *testing.T) {
	for name, c := range map[string]struct {
		postStart        []string
		observe, carried bool
	}{
		"plain": {carried: true}, "another's hook": {postStart: []string{"other"}, carried: true},
		"its own hook": {postStart: []string{"main"}}, "observe mode": {observe: true},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podWith(state.Never, "main", "other")
			pod.spec.PostStart = c.postStart
			playScene(t, pod, func(s *scene) {
				s.observe = c.observe
				s.begin()
				s.must(s.create(s.as(s.theKubelet()), "main"))
				s.answer("StartContainer", 5*time.Second, nil)
				ctx, leave := context.WithCancel(s.ctx)
				defer time.AfterFunc(time.Second, leave).Stop()
				s.ctx = ctx
				began := time.Now()
				s.expect("the caller has left", true, s.startCreated("main") != nil)
				s.expect("the call to the runtime went on", c.carried, time.Since(began) >= 5*time.Second)
			})
		})
	}
}

func TestNoSecondContainerIsMadeOfOneWhoseCallerLeftItsStart(t *testing.T) {
	r := newRig(t)
	sandbox := r.kubelet.run(staticPod("pod"))
	id, err := r.kubelet.tryCreate(sandbox, "pod", "main")
	must(t, err)
	arrived, release := r.hold("StartContainer")
	go func() {
		_, _ = r.kubelet.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: id})
	}()
	<-arrived
	must(t, r.kubelet.conn.Close())

	create := func() codes.Code {
		_, err := r.other.tryCreate(sandbox, "pod", "main")
		return status.Code(err)
	}
	expect(t, "during the start", codes.Unavailable, create())
	release()
	await(t, "the start", func() bool { return r.other.sees() == "pod/main=running" })
	expect(t, "from a cache that still has it as created", codes.Unavailable, create())
}

func TestARepeatedCallIsNotLeftWaitingForItsNameOnCRIO(t *testing.T) {
	for name, bounded := range map[string]bool{"cri-o": true, "containerd": false} {
		r := newRig(t, func(r *rig) { r.runtime = fakeruntime.New(name, "1.37.0") })
		entry, err := r.server.journal.Begin(state.Trace{Verb: state.RunSandbox, Target: "repeated", Began: inflight.Now(), Timeout: time.Hour})
		must(t, err)
		entry.Leave()
		deadlines := make(chan bool, 1)
		r.runtime.SetHook(func(ctx context.Context, method, _ string) error {
			if _, has := ctx.Deadline(); method == "RunPodSandbox" || method == "CreateContainer" {
				deadlines <- has
			}
			return nil
		})
		sandbox := r.kubelet.run(staticPod("repeated"))
		expect(t, "a deadline for the repeat on "+name, bounded, <-deadlines)

		// The proxy was killed before this one had reached the runtime.
		entry, err = r.server.journal.Begin(state.Trace{Verb: state.CreateContainer, Target: sandbox, Name: "main", Began: inflight.Now(), Timeout: time.Hour})
		must(t, err)
		entry.Leave()
		_, err = r.kubelet.tryCreate(sandbox, "repeated", "main")
		must(t, err)
		expect(t, "a deadline for the repeated creation on "+name, bounded, <-deadlines)
		r.kubelet.run(staticPod("other"))
		expect(t, "a deadline for another pod on "+name, false, <-deadlines)
	}
}

func TestTheKubeletsStopsFailOnceAfterACut(t *testing.T) {
	for name, option := range map[string]func(*rig){
		"enforce": func(*rig) {}, "observe": func(r *rig) { r.cfg.Observe = true }, "forward": func(r *rig) { r.cfg.ForwardOnly = true },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, option)
			sandbox := r.kubelet.run(staticPod("pod"))
			id := r.kubelet.start(sandbox, "pod", "main")
			arrived, release := r.hold("ExecSync")
			defer release()
			go func() { _, _ = r.kubelet.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: id}) }()
			<-arrived
			for _, trace := range r.server.journal.Traces(inflight.Now()) {
				if trace.Verb == state.Hook { // as a process that has crashed leaves it
					entry, err := r.server.journal.Begin(trace)
					must(t, err)
					entry.Leave()
				}
			}

			stop := func() codes.Code {
				_, err := r.kubelet.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 30})
				return status.Code(err)
			}
			expect(t, "the stop that follows the hook", codes.Unavailable, stop())
			_, err := r.kubelet.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
			expect(t, "the kill that follows the stop", codes.Unavailable, status.Code(err))
			expect(t, "meanwhile", "pod/main=running", r.direct.sees())
			expect(t, "the kubelet's next try", codes.OK, stop())
		})
	}
}

// succeed retires the rig's server, and starts another on the same socket.
func (r *rig) succeed(socket *os.File) {
	if r.server != nil {
		must(r.t, r.server.Retire())
	}
	var err error
	r.cfg.Listener, err = net.FileListener(socket)
	must(r.t, err)
	r.start()
}

func activated(socket **os.File) func(*rig) {
	return func(r *rig) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.cfg.Listen})
		must(r.t, err)
		listener.SetUnlinkOnClose(false)
		*socket, err = listener.File()
		must(r.t, err)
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
	must(t, <-stopped)
}

func TestAStopThatWasOnlyForwardedIsNoOwnExit(t *testing.T) {
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.begin("main")
		s.sees(crictl)
		s.must(s.journal.MarkUnwatched())
		s.unlocked(func() { s.proxy.catchUp(nil) })
		s.finish("main", 137)
		s.must(s.create(s.as(s.theKubelet()), "main"))
	})
}

func TestMetricsWaitForTheirPort(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := newRig(t, func(r *rig) { r.cfg.MetricsAddress = taken.Addr().String() })
	fault := func() string {
		reply, err := r.admin.Status(t.Context(), &adminpb.StatusRequest{})
		must(t, err)
		return reply.GetMetricsError()
	}
	r.finished("pod", 0)
	expect(t, "the fault names its cause", true, strings.Contains(fault(), "address already in use"))
	must(t, taken.Close())
	await(t, "the port", func() bool { return fault() == "" })
	code, _ := r.get("/healthz")
	expect(t, "the answer", http.StatusOK, code)
}
