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
type Runtime struct{ Conn *grpc.ClientConn }

// IsNotFound reports whether the runtime answered that it has no such record.
func IsNotFound(err error) bool { return status.Code(err) == codes.NotFound }

// about calls one of two methods, by kind, whose request is just an id.
func (r Runtime) about(ctx context.Context, kind state.Kind, id, forSandbox, forContainer string) (Raw, error) {
	method := forContainer
	if kind == state.Sandbox {
		method = forSandbox
	}
	req, reply := Raw(appendString(nil, 1, id)), Raw(nil)
	err := r.Conn.Invoke(ctx, method, &req, &reply)
	return reply, err
}

// Status asks for the status of a sandbox or a container.
func (r Runtime) Status(ctx context.Context, kind state.Kind, id string) (Status, error) {
	reply, err := r.about(ctx, kind, id,
		runtimeapi.RuntimeService_PodSandboxStatus_FullMethodName, runtimeapi.RuntimeService_ContainerStatus_FullMethodName)
	if err != nil {
		return Status{}, err
	}
	g, _, _ := ScanStatus(kind, reply)
	return g.Decode(kind)
}

// Stop stops a sandbox, or kills a container.
func (r Runtime) Stop(ctx context.Context, kind state.Kind, id string) error {
	_, err := r.about(ctx, kind, id,
		runtimeapi.RuntimeService_StopPodSandbox_FullMethodName, runtimeapi.RuntimeService_StopContainer_FullMethodName)
	return err
}

// Remove removes a sandbox or a container.
func (r Runtime) Remove(ctx context.Context, kind state.Kind, id string) error {
	_, err := r.about(ctx, kind, id,
		runtimeapi.RuntimeService_RemovePodSandbox_FullMethodName, runtimeapi.RuntimeService_RemoveContainer_FullMethodName)
	return err
}

// List returns a list reply for ScanList. The filter's State is not used.
func (r Runtime) List(ctx context.Context, kind state.Kind, f Filter) (reply Raw, err error) {
	if kind == state.Sandbox {
		req := &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{Id: f.ID, LabelSelector: f.Labels}}
		err = r.Conn.Invoke(ctx, runtimeapi.RuntimeService_ListPodSandbox_FullMethodName, req, &reply)
	} else {
		req := &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: f.ID, PodSandboxId: f.SandboxID, LabelSelector: f.Labels}}
		err = r.Conn.Invoke(ctx, runtimeapi.RuntimeService_ListContainers_FullMethodName, req, &reply)
	}
	return reply, err
}

// Traits is how one runtime differs from another.
type Traits struct {
	Name, Version string
	// StopsSerially: it kills a sandbox's containers one by one, with no grace.
	StopsSerially bool
	// Broadcasts: listening to its events takes none away from the kubelet.
	Broadcasts bool
	// LeavesRemnants: it may keep a task of a start that was cut short. See package containerd.
	LeavesRemnants bool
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
		t.StopsSerially, t.LeavesRemnants = true, true
		t.Broadcasts = len(major) == 1 && major >= "2" && major <= "9"
	case "cri-o":
		t.Broadcasts = true
	}
	return t, nil
}

// Events hands each of the runtime's container events to each, until the stream ends.
func (r Runtime) Events(ctx context.Context, each func(Raw)) error {
	stream, err := runtimeapi.NewRuntimeServiceClient(r.Conn).GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
	for err == nil {
		var event Raw
		if err = stream.RecvMsg(&event); err == nil {
			each(event)
		}
	}
	return err
}
