package cri

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// Runtime makes the proxy's own calls to the runtime.
type Runtime struct{ Conn grpc.ClientConnInterface }

// IsNotFound reports whether the runtime answered that it has no such record.
func IsNotFound(err error) bool { return status.Code(err) == codes.NotFound }

// FailureOf returns the kind of a runtime's error, which for none is state.OtherFailure.
func FailureOf(err error) state.Failure {
	return map[codes.Code]state.Failure{codes.NotFound: state.NoSuchRecord, codes.Unknown: state.NoCode}[status.Code(err)]
}

// RefusedError is the proxy's own no.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

// GRPCStatus is what the client gets.
func (e RefusedError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, string(e))
}

// Noun is a kind as it stands in the names of methods.
func Noun(kind state.Kind) string {
	if kind == state.Sandbox {
		return "PodSandbox"
	}
	return "Container"
}

// IDRequest is the request of any method that takes just an id.
func IDRequest(id string) Raw { return appendString(nil, 1, id) }

const runtimeService = "/runtime.v1.RuntimeService/"

// Status asks for the status of a sandbox or a container.
func (r Runtime) Status(ctx context.Context, kind state.Kind, id string) (state.Status, *state.Identity, error) {
	a, err := r.invoke(ctx, runtimeService+Noun(kind)+"Status", IDRequest(id))
	if err != nil {
		return state.Status{}, nil, err
	}
	status, _, _ := ScanStatus(kind, a.reply)
	return status.Decode(kind)
}

// TearDown stops or removes a sandbox or a container, by verb. A container gets no grace.
func (r Runtime) TearDown(ctx context.Context, verb state.Verb, kind state.Kind, id string) (state.Outcome, error) {
	a, err := r.invoke(ctx, runtimeService+string(verb)+Noun(kind), IDRequest(id))
	return a.outcome(ctx, err), err
}

// List lists sandboxes or containers. The filter's State is not used.
func (r Runtime) List(ctx context.Context, kind state.Kind, f Filter) (_ []Item, err error) {
	var reply Raw
	if kind == state.Sandbox {
		req := &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{Id: f.ID, LabelSelector: f.Labels}}
		err = r.Conn.Invoke(ctx, runtimeapi.RuntimeService_ListPodSandbox_FullMethodName, req, &reply)
	} else {
		req := &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: f.ID, PodSandboxId: f.SandboxID, LabelSelector: f.Labels}}
		err = r.Conn.Invoke(ctx, runtimeapi.RuntimeService_ListContainers_FullMethodName, req, &reply)
	}
	if err != nil {
		return nil, err
	}
	return ScanList(kind, reply)
}

// Running returns the ids of the containers that run in a sandbox.
func (r Runtime) Running(ctx context.Context, sandboxID string) (ids []string, _ error) {
	items, err := r.List(ctx, state.Container, Filter{SandboxID: sandboxID})
	for _, item := range items {
		if item.State == state.Running {
			ids = append(ids, item.ID)
		}
	}
	return ids, err
}

// Traits is how one runtime differs from another.
type Traits struct {
	Name, Version string
	// StopsSerially: it kills a sandbox's containers one by one, with no grace.
	StopsSerially bool
	// Broadcasts: listening to its events takes none away from the kubelet.
	Broadcasts bool
	// HasTasks: containerd's own API is on the same socket, and knows of tasks that its CRI does not.
	HasTasks bool
	// UndoFails: a start whose caller leaves is recorded as a container that failed.
	UndoFails bool
	// SharesPulls: two pulls of one image fetch each layer once.
	SharesPulls bool
}

// Traits asks the runtime what it is. One that is not known gets no help and no listener.
func (r Runtime) Traits(ctx context.Context) (*Traits, error) {
	v, err := runtimeapi.NewRuntimeServiceClient(r.Conn).Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return nil, err
	}
	t := &Traits{Name: v.GetRuntimeName(), Version: v.GetRuntimeVersion()}
	switch t.Name {
	case "containerd":
		major, _, _ := strings.Cut(strings.TrimPrefix(t.Version, "v"), ".")
		t.StopsSerially, t.HasTasks, t.UndoFails, t.SharesPulls = true, true, true, true
		t.Broadcasts = len(major) == 1 && major >= "2" && major <= "9"
	case "cri-o":
		t.Broadcasts = true
	}
	return t, nil
}

// Events hands each of the runtime's container events to each, until the stream ends.
func (r Runtime) Events(ctx context.Context, each func(Raw)) error {
	stream, err := runtimeapi.NewRuntimeServiceClient(r.Conn).GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{}, grpc.WaitForReady(true))
	for err == nil {
		var event Raw
		if err = stream.RecvMsg(&event); err == nil {
			each(event)
		}
	}
	return err
}
