// Package fakeruntime is a CRI runtime that keeps its records in memory and
// runs nothing. It is for unit tests, injected faults and benchmarks at scale,
// and proves nothing about a kubelet. It is not part of the shipped binary.
package fakeruntime

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Hook runs before each call, with the method's short name and the id in the
// request, if any. It may block, and its error is the call's. A streamed list
// also calls it before each batch but the first, with the id "more".
type Hook func(ctx context.Context, method, id string) error

// Runtime behaves like containerd where that matters: it stops a sandbox's
// containers one by one, gives up at the first error, and answers NotFound to
// a stop of an id that it does not know.
type Runtime struct {
	runtimeapi.UnimplementedRuntimeServiceServer

	// Info is what Status tells. Set it before the first call.
	Info map[string]string

	name, version string
	hook          atomic.Pointer[Hook]

	mu         sync.Mutex
	made       int
	skew       time.Duration
	amnesia    bool
	sandboxes  map[string]*runtimeapi.PodSandboxStatus
	containers map[string]*container
	listeners  map[chan *runtimeapi.ContainerEventResponse]bool
}

type container struct {
	*runtimeapi.ContainerStatus

	sandbox string
}

// New returns an empty runtime that gives this name and version, such as "containerd" and "v2.0.0".
func New(name, version string) *Runtime {
	return &Runtime{
		name: name, version: version,
		sandboxes: map[string]*runtimeapi.PodSandboxStatus{}, containers: map[string]*container{},
		listeners: map[chan *runtimeapi.ContainerEventResponse]bool{},
	}
}

// Serve serves on a unix socket until stop is called, which cuts calls off as
// a crash would. The records stay, and Serve may be called again.
func (r *Runtime) Serve(socket string) (stop func(), err error) {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(r.intercept))
	runtimeapi.RegisterRuntimeServiceServer(server, r)
	go func() { _ = server.Serve(listener) }() // it ends with stop
	return func() {
		server.Stop()
		_ = listener.Close() // in case Serve has not begun
	}, nil
}

// SetHook replaces the hook. nil takes it away.
func (r *Runtime) SetHook(hook Hook) { r.hook.Store(&hook) }

func (r *Runtime) before(ctx context.Context, method, id string) error {
	if hook := r.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx, method, id)
	}
	return nil
}

func (r *Runtime) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	var id string
	switch req := req.(type) {
	case interface{ GetContainerId() string }:
		id = req.GetContainerId()
	case interface{ GetPodSandboxId() string }:
		id = req.GetPodSandboxId()
	}
	if err := r.before(ctx, path.Base(info.FullMethod), id); err != nil {
		return nil, err
	}
	return handler(ctx, req)
}

// Exit ends a running container.
func (r *Runtime) Exit(id string, code int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.containers[id]
	if c == nil || c.State != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return
	}
	c.State, c.ExitCode, c.FinishedAt, c.Reason = runtimeapi.ContainerState_CONTAINER_EXITED, code, r.now(), "Error"
	if code == 0 {
		c.Reason = "Completed"
	}
	event := &runtimeapi.ContainerEventResponse{
		ContainerId: id, ContainerEventType: runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT,
		ContainersStatuses: []*runtimeapi.ContainerStatus{c.status()},
	}
	for listener := range r.listeners {
		select {
		case listener <- event:
		default:
		}
	}
}

// Lose drops records without a word, as a prune or a wipe does. With no ids it drops all.
func (r *Runtime) Lose(ids ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(ids) == 0 {
		clear(r.sandboxes)
		clear(r.containers)
	}
	for _, id := range ids {
		delete(r.sandboxes, id)
		delete(r.containers, id)
	}
}

// SetAmnesia makes the runtime act as if it had no records, until it is unset.
func (r *Runtime) SetAmnesia(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.amnesia = on
}

// JumpClock moves the clock that stamps records.
func (r *Runtime) JumpClock(by time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.skew += by
}

// Listeners returns how many clients listen to events.
func (r *Runtime) Listeners() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.listeners)
}

func (r *Runtime) now() int64 { return time.Now().Add(r.skew).UnixNano() }

func (r *Runtime) newID() string {
	r.made++
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, r.made)))
}
