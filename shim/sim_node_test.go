package shim

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/internal/reconcile"
	"github.com/cri-ledger/cri-ledger/internal/service"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/state"
)

// world is a node in a synctest bubble. The proxy's handler, driver, merge, loops,
// reclaimer, group commit and rules are the real ones. Around them the runtime,
// the disk and the looks at the node are simulated, and each takes time.
//
// Whoever acts on the world holds mu, and lets go of it only to sleep or to call the proxy.
type world struct {
	mu     sync.Mutex
	actors sync.WaitGroup
	seed   uint64
	draws  map[string]int
	began  time.Time
	// faulty is set while calls may fail, hang and crash the proxy.
	faulty bool

	runtime   *fakeruntime.Runtime
	processes map[string]*process // by container id, from the first call to start it
	disk      map[string][]byte
	journal   inflight.Journal
	// reserved has the sandboxes that are being made. A runtime makes no second of a name meanwhile.
	reserved map[string]bool
	proxy    *simProxy // nil while it is down
	// served means that a proxy has run since the boot.
	served  bool
	observe bool
	// noLoops leaves the proxy to learn and act only in calls.
	noLoops bool

	pods            []*simPod
	kubelet         *simKubelet // nil while it is down
	kubelets, boots int
	podsDir, inodes uint64
	rootUnreadable  bool
	apiSynced       bool
	podsAPISynced   bool

	// beforeRuntime, if set, sees each call arrive at the runtime. It may add to
	// the call's time, and give an error for the runtime to answer with.
	beforeRuntime func(method, id string) (time.Duration, error)
	// beforeReply, if set, sees each message leave for a client.
	beforeReply func()
	// streamed is what the runtime sends on the next stream, before it ends it.
	streamed []proto.Message

	story   []string
	failure string
}

func newWorld(seed uint64) *world {
	return &world{
		seed: seed, draws: map[string]int{}, began: time.Now(), podsDir: 1, inodes: 1,
		runtime: fakeruntime.New("containerd", "v1.7.0"), processes: map[string]*process{}, disk: map[string][]byte{},
	}
}

// draw returns a number below n. Each key has its own sequence, so that what
// happens to one call does not depend on the order in which goroutines ran.
func (w *world) draw(key string, n int) int {
	w.draws[key]++
	sum := sha256.Sum256(fmt.Append(nil, w.seed, " ", key, " ", w.draws[key]))
	return int(binary.BigEndian.Uint64(sum[:]) % uint64(n))
}

func (w *world) upTo(key string, most time.Duration) time.Duration {
	return time.Duration(1 + w.draw(key, int(most)))
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf("%8.3fs ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) failf(format string, args ...any) {
	if w.failure == "" {
		w.tell(format, args...)
		w.failure = fmt.Sprintf(format, args...) + "\n" + strings.Join(w.story, "\n")
	}
}

func (w *world) act(do func()) {
	w.actors.Go(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		do()
	})
}

func (w *world) unlocked(do func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	do()
}

func (w *world) sleep(ctx context.Context, d time.Duration) (slept bool) {
	w.unlocked(func() { clock.Sleep(ctx, d) })
	return ctx.Err() == nil
}

// simProxy is one process of the proxy. It is its own connection to the runtime.
type simProxy struct {
	*Server

	w       *world
	alive   context.Context
	kill    context.CancelFunc
	callers map[state.Caller]bool
	crashed time.Time
	// realExecutors has those that the simulated ones replace.
	realExecutors map[state.Action]reconcile.Executor
}

const (
	simGrace                      = 2 * time.Second
	shortestCommit, longestCommit = 20 * time.Millisecond, 120 * time.Millisecond
)

func (w *world) startProxy() {
	if w.proxy != nil {
		return
	}
	w.tell("the proxy starts")
	p := &simProxy{w: w, callers: map[state.Caller]bool{}}
	p.alive, p.kill = context.WithCancel(context.Background())
	cfg := service.Setup{Log: p.logger(), Config: config.Config{KubeletRoot: "/nonexistent", Mode: modeOf(w.observe), ReclaimGrace: simGrace, Retention: time.Hour}}
	ledger := store.On(simDisk{p}, cfg.Policy(), cfg.Log)
	p.Server = assemble(cfg, ledger, p, w.journal)
	p.serving = p.alive
	if w.served {
		p.lost(state.Trace{Verb: state.Serve}) // as New does
	}
	p.observer.Look = func() (observe.Looker, func()) { return p.observeNode, func() {} }
	p.observer.Search = p.searchNode
	nothing := func(context.Context, *state.Pod, state.Work) ([]reconcile.Item, error) { return nil, nil }
	p.realExecutors = maps.Clone(p.reconciler.Executors)
	maps.Copy(p.reconciler.Executors, map[state.Action]reconcile.Executor{
		state.RemoveRemnants: nothing, state.ClearDirectory: nothing, state.TearDownVolumes: p.findVolume, state.RemoveCgroup: p.findCgroup,
	})
	w.proxy, w.served = p, true
	w.unlocked(p.observer.RefreshAll)
	for _, loop := range []func(context.Context){p.observer.KeepListing, p.observer.KeepLooking, p.reconciler.Run} {
		if !w.noLoops {
			w.actors.Go(func() { loop(p.alive) })
		}
	}
	w.actors.Go(func() {
		<-p.alive.Done()
		p.reconciler.Stop()
		_ = ledger.Close() // its disk is gone
	})
	w.sourceChanged()
}

// logger puts the proxy's decisions into the story.
func (p *simProxy) logger() *zap.Logger {
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg"}), zapcore.AddSync(p), zap.InfoLevel))
}

func (p *simProxy) Write(line []byte) (int, error) {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	if p.alive.Err() == nil {
		p.w.tell("    log: %s", bytes.TrimSpace(line))
	}
	return len(line), nil
}

// crashProxy loses all that was not committed.
func (w *world) crashProxy() {
	if w.proxy != nil {
		w.tell("the proxy crashes")
		w.proxy.kill()
		w.proxy.crashed, w.proxy = time.Now(), nil
	}
}

func (w *world) sourceChanged() {
	for _, pod := range w.pods {
		if p, listed := w.proxy, w.apiSynced && pod.listing != nil && !pod.listing.Mirror; p != nil {
			w.show(pod, w.hasProcess(pod, "", func(p *process) bool { return p.ran }))
			w.unlocked(func() {
				if listed {
					p.observer.Track(pod.uid)
				}
				p.observer.SourceChanged(pod.uid)
			})
		}
	}
}

// simDisk is the proxy's disk. It is read, and first written, while the starter holds the world.
type simDisk struct{ *simProxy }

func (d simDisk) Load() (map[string][]byte, error) { return maps.Clone(d.w.disk), nil }
func (d simDisk) Close() error                     { return nil }

func (d simDisk) Commit(changes map[string][]byte, _ func() map[string][]byte) (bool, error) {
	if len(changes) == 0 {
		return false, nil
	}
	w := d.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.sleep(d.alive, shortestCommit+w.upTo("commit", longestCommit-shortestCommit)) {
		return false, d.alive.Err()
	}
	maps.Copy(w.disk, changes)
	maps.DeleteFunc(w.disk, func(_ string, text []byte) bool { return text == nil })
	return true, nil
}

func (p *simProxy) observeNode(uid string) state.Observation {
	w := p.w
	w.mu.Lock()
	defer w.mu.Unlock()
	node := state.Observation{Boot: fmt.Sprint(w.boots), Kubelet: state.Kubelet{State: state.KubeletStopped}}
	if k := w.kubelet; k != nil {
		node.Kubelet = state.Kubelet{State: state.KubeletBypassing, Process: k.caller, UsesRoot: true}
		if p.callers[k.caller] {
			node.Kubelet.State = state.KubeletConnected
		}
	}
	if uid == "" {
		return node
	}
	pod := w.pod(uid)
	if !w.rootUnreadable {
		node.Dir = state.Dir{Pods: state.FileID{Inode: w.podsDir}, Pod: state.FileID{Inode: pod.dir}}
	}
	if w.apiSynced {
		node.NodeUID, node.API = "node", pod.listing
	}
	if w.podsAPISynced {
		node.PodsAPISynced, node.PodsAPI = true, pod.listing
	}
	return node
}

func (p *simProxy) searchNode(_ context.Context, pod *state.Pod, id string) state.Processes {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	switch {
	case p.w.pod(pod.UID()).noCgroup:
		return state.Processes{}
	case p.w.processes[id].alive():
		return state.Processes{InPod: true, Cgroups: []string{"./" + id}}
	}
	return state.Processes{InPod: true}
}

func (p *simProxy) findVolume(_ context.Context, known *state.Pod, _ state.Work) ([]reconcile.Item, error) {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	if p.w.rootUnreadable {
		return nil, fs.ErrPermission
	}
	pod := p.w.pod(known.UID())
	return p.item(pod.volume, state.Holding{Name: "scratch", Mounted: true}, func() { p.w.volumeReleased(pod) }), nil
}

func (p *simProxy) findCgroup(_ context.Context, known *state.Pod, _ state.Work) ([]reconcile.Item, error) {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	pod := p.w.pod(known.UID())
	return p.item(pod.cgroup, state.Holding{Name: "cgroup"}, func() { p.w.cgroupReleased(pod) }), nil
}

func (p *simProxy) item(exists bool, h state.Holding, release func()) []reconcile.Item {
	if !exists {
		return nil
	}
	return []reconcile.Item{{Holding: h, Release: func(context.Context) error {
		p.w.mu.Lock()
		defer p.w.mu.Unlock()
		if p.alive.Err() == nil {
			release()
		}
		return nil
	}}}
}

func wireOf(message any) []byte {
	if m, ok := message.(proto.Message); ok {
		wire, _ := proto.Marshal(m)
		return wire
	}
	return reflect.ValueOf(message).Elem().Bytes()
}

func decodeInto(message any, wire []byte) error {
	if m, ok := message.(proto.Message); ok {
		return proto.Unmarshal(wire, m)
	}
	reflect.ValueOf(message).Elem().SetBytes(slices.Clone(wire))
	return nil
}

var errBroken = status.Error(codes.Unavailable, "the connection broke")

// Invoke is the proxy's call to the runtime. As in gRPC, only the runtime's own answer has a trailer.
func (p *simProxy) Invoke(ctx context.Context, method string, req, reply any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	if p.alive.Err() != nil {
		return errBroken
	}
	answered, err := p.w.callRuntime(ctx, path.Base(method), req, reply, peerOf(ctx).caller == state.Other && ctx.Value(clientKey{}) == nil)
	for _, option := range options {
		if o, ok := option.(grpc.PeerCallOption); ok {
			o.PeerAddr.Addr = simAddr{}
		} else if o, ok := option.(grpc.TrailerCallOption); ok && answered {
			*o.TrailerAddr = metadata.Pairs("content-type", "application/grpc")
		}
	}
	return err
}

// NewStream is the proxy's stream from the runtime.
func (p *simProxy) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	stream := &runtimeStream{messages: p.w.streamed}
	p.w.streamed = nil
	return stream, nil
}

type runtimeStream struct {
	grpc.ClientStream
	messages []proto.Message
}

func (*runtimeStream) Header() (metadata.MD, error) { return nil, nil }
func (*runtimeStream) Trailer() metadata.MD         { return nil }
func (*runtimeStream) SendMsg(any) error            { return nil }
func (*runtimeStream) CloseSend() error             { return nil }

func (s *runtimeStream) RecvMsg(m any) error {
	if len(s.messages) == 0 {
		return io.EOF
	}
	next := s.messages[0]
	s.messages = s.messages[1:]
	return decodeInto(m, wireOf(next))
}

type simAddr struct{}

func (simAddr) Network() string { return "unix" }
func (simAddr) String() string  { return "runtime" }

func changesRuntime(method string) bool {
	return !strings.HasPrefix(method, "List") && !strings.HasSuffix(method, "Status") && method != "Version"
}

// callRuntime has a call take time, and perhaps hang, fail or lose its answer.
func (w *world) callRuntime(ctx context.Context, method string, req, reply any, byProxy bool) (answered bool, err error) {
	wire := slices.Clone(wireOf(req))
	var id string
	if !strings.HasPrefix(method, "List") && method != "RunPodSandbox" {
		var about runtimeapi.StartContainerRequest // the id is the first field of each
		_ = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(wire, &about)
		id = about.GetContainerId()
	}
	key := fmt.Sprintf("%s%v %t", method, wire, byProxy)
	fate, delay := -1, w.upTo(key, 30*time.Millisecond)
	changes := changesRuntime(method)
	if w.faulty && changes {
		fate = w.draw(key, 25)
	} else if w.faulty {
		fate = w.draw(key, 200)
	}
	if name := string(wire); method == "RunPodSandbox" {
		if w.reserved[name] {
			return true, errBusy
		}
		w.reserved[name] = true
		defer delete(w.reserved, name)
	}
	w.arrived(method, id, byProxy)
	var rejection error
	if w.beforeRuntime != nil {
		var longer time.Duration
		longer, rejection = w.beforeRuntime(method, id)
		delay += longer
	}
	if p := w.processes[id]; p != nil && method == "ContainerStatus" && fate >= 0 && fate <= 4 {
		p.statusFailed = true
	}
	switch {
	case fate == 0:
		delay = w.upTo(key, 25*time.Second)
	case fate >= 20 && method == "StartContainer", fate >= 10 && method == "StopContainer": // time for its caller or the proxy to die
		delay = w.upTo(key, 8*time.Second)
	case fate == 1 && changes:
		w.crashProxy()
	case fate == 2 && method == "StartContainer":
		w.tell("the runtime removes %.6s, whose start will fail", id)
		w.runtime.Lose(id)
		fate, delay = 3, w.upTo(key, 3*time.Second)
	}
	if !w.sleep(ctx, delay) {
		if changes && w.draw(key, 2) == 0 && fate != 3 && rejection == nil {
			_ = w.execute(method, id, wire, &[]byte{})
		}
		w.unanswered(method, id)
		return false, status.FromContextError(ctx.Err()).Err()
	}
	if fate == 3 {
		rejection = errBusy
	}
	if rejection != nil {
		return true, rejection
	}
	if p := w.processes[id]; p != nil && method == "StartContainer" && p.starter.Err() != nil {
		w.carried(p)
	}
	if err = w.execute(method, id, wire, reply); fate == 4 {
		w.unanswered(method, id)
		return false, errBroken
	}
	return true, err
}

func (w *world) execute(method, id string, wire []byte, reply any) error {
	methods := runtimeapi.RuntimeService_ServiceDesc.Methods
	handler := methods[slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == method })].Handler
	if strings.HasPrefix(method, "Remove") { // which kills
		for _, p := range w.processesUnder(id) {
			w.runtime.Exit(p.id, 137)
		}
		w.syncProcesses(method, id)
	}
	answer, err := handler(w.runtime, context.Background(), func(m any) error { return decodeInto(m, wire) }, nil)
	w.syncProcesses(method, id)
	if err != nil {
		return err
	}
	switch answer := answer.(type) {
	case *runtimeapi.RunPodSandboxResponse:
		w.sandboxRan(answer.GetPodSandboxId())
	case *runtimeapi.ExecSyncResponse:
		answer.ExitCode = w.runHook(w.processes[id], wire)
	}
	return decodeInto(reply, wireOf(answer))
}

// simClient is a connection to the proxy or, if direct, to the runtime.
type simClient struct {
	grpc.ClientConnInterface // Invoke serves streams too, and returns the last message

	w      *world
	caller state.Caller
	direct bool
}

type clientKey struct{}

func (w *world) client(caller state.Caller, direct bool) runtimeapi.RuntimeServiceClient {
	return runtimeapi.NewRuntimeServiceClient(simClient{w: w, caller: caller, direct: direct})
}

func (c simClient) Invoke(ctx context.Context, method string, req, reply any, _ ...grpc.CallOption) (err error) {
	w, p := c.w, c.w.proxy
	if _, hook := req.(*runtimeapi.ExecSyncRequest); !hook {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
	}
	if start, ok := req.(*runtimeapi.StartContainerRequest); ok {
		w.processes[start.GetContainerId()].starter = ctx
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.direct:
		_, err = w.callRuntime(ctx, path.Base(method), req, reply, false)
		return err
	case p == nil:
		return errBroken
	}
	p.callers[c.caller] = true
	ctx = peer.NewContext(context.WithValue(ctx, clientKey{}, true), &peer.Peer{AuthInfo: peerInfo{caller: c.caller, name: string(c.caller)}})
	stream := &simStream{w: w, req: wireOf(req)}
	stream.ctx = grpc.NewContextWithServerTransportStream(ctx, simTransport{method: method})
	w.unlocked(func() { err = p.handle(stream) })
	if p.alive.Err() != nil {
		if start, ok := req.(*runtimeapi.StartContainerRequest); ok {
			w.unanswered("StartContainer", start.GetContainerId())
		}
		return errBroken
	}
	if err = cmp.Or(ctx.Err(), err); err == nil {
		err = decodeInto(reply, stream.reply)
	}
	if r, ok := reply.(*runtimeapi.ContainerStatusResponse); ok && err == nil {
		w.shown(r.GetStatus())
	} else if r, ok := req.(*runtimeapi.RunPodSandboxRequest); ok && err == nil {
		w.show(w.pod(r.GetConfig().GetMetadata().GetUid()), true)
	} else if r, ok := req.(*runtimeapi.CreateContainerRequest); ok && err == nil {
		w.show(w.pod(r.GetConfig().GetLabels()[cri.UIDLabel]), true)
	}
	return err
}

type simTransport struct {
	grpc.ServerTransportStream
	method string
}

func (t simTransport) Method() string { return t.method }

type simStream struct {
	grpc.ServerStream
	w          *world
	ctx        context.Context
	req, reply []byte
}

func (s *simStream) Context() context.Context    { return s.ctx }
func (s *simStream) SetHeader(metadata.MD) error { return nil }
func (s *simStream) SetTrailer(metadata.MD)      {}
func (s *simStream) RecvMsg(m any) error         { return decodeInto(m, s.req) }

func (s *simStream) SendMsg(m any) error {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	if s.w.beforeReply != nil {
		s.w.beforeReply()
	}
	s.reply = wireOf(m)
	return nil
}
