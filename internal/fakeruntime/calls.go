//nolint:revive // the methods are the CRI's, and documented there
package fakeruntime

import (
	"context"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func notFound(id string) error { return status.Errorf(codes.NotFound, "no record %q", id) }

func (c *container) status() *runtimeapi.ContainerStatus { return proto.CloneOf(c.ContainerStatus) }

func (r *Runtime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{Version: "0.1.0", RuntimeName: r.name, RuntimeVersion: r.version, RuntimeApiVersion: "v1"}, nil
}

func (r *Runtime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{Status: &runtimeapi.RuntimeStatus{}, Info: r.Info}, nil
}

func (r *Runtime) RunPodSandbox(_ context.Context, req *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, config := r.newID(), req.GetConfig()
	r.sandboxes[id] = &runtimeapi.PodSandboxStatus{
		Id: id, Metadata: config.GetMetadata(), CreatedAt: r.now(), Labels: config.GetLabels(), Annotations: config.GetAnnotations(),
		Network: &runtimeapi.PodSandboxNetworkStatus{Ip: "192.0.2.1"}, RuntimeHandler: req.GetRuntimeHandler(),
	}
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: id}, nil
}

// eachContainer does to a sandbox's containers, one by one, what method does.
func (r *Runtime) eachContainer(ctx context.Context, sandbox, method string, chosen func(*container) bool, do func(id string)) error {
	var ids []string
	r.mu.Lock()
	for id, c := range r.containers {
		if c.sandbox == sandbox && chosen(c) {
			ids = append(ids, id)
		}
	}
	r.mu.Unlock()
	for _, id := range ids {
		if err := r.before(ctx, method, id); err != nil {
			return err
		}
		do(id)
	}
	return nil
}

func (r *Runtime) StopPodSandbox(ctx context.Context, req *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	runs := func(c *container) bool { return c.State == runtimeapi.ContainerState_CONTAINER_RUNNING }
	if err := r.eachContainer(ctx, req.GetPodSandboxId(), "StopContainer", runs, func(id string) { r.Exit(id, 137) }); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sandboxes[req.GetPodSandboxId()]
	if s == nil {
		return nil, notFound(req.GetPodSandboxId())
	}
	s.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
	return &runtimeapi.StopPodSandboxResponse{}, nil
}

func (r *Runtime) RemovePodSandbox(ctx context.Context, req *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	err := r.eachContainer(ctx, req.GetPodSandboxId(), "RemoveContainer", func(*container) bool { return true }, func(id string) { r.Lose(id) })
	if err != nil {
		return nil, err
	}
	r.Lose(req.GetPodSandboxId())
	return &runtimeapi.RemovePodSandboxResponse{}, nil
}

// PodSandboxStatus lists the sandbox's containers too if the runtime is named cri-o.
func (r *Runtime) PodSandboxStatus(_ context.Context, req *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sandboxes[req.GetPodSandboxId()]
	if s == nil || r.amnesia {
		return nil, notFound(req.GetPodSandboxId())
	}
	reply := &runtimeapi.PodSandboxStatusResponse{Status: proto.CloneOf(s)}
	if r.name == "cri-o" {
		reply.Timestamp = r.now()
		for _, c := range r.containers {
			if c.sandbox == s.Id {
				reply.ContainersStatuses = append(reply.ContainersStatuses, c.status())
			}
		}
	}
	return reply, nil
}

func (r *Runtime) CreateContainer(_ context.Context, req *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sandboxes[req.GetPodSandboxId()] == nil {
		return nil, notFound(req.GetPodSandboxId())
	}
	id, config := r.newID(), req.GetConfig()
	r.containers[id] = &container{sandbox: req.GetPodSandboxId(), ContainerStatus: &runtimeapi.ContainerStatus{
		Id: id, Metadata: config.GetMetadata(), CreatedAt: r.now(), Image: config.GetImage(), ImageRef: config.GetImage().GetImage(),
		Labels: config.GetLabels(), Annotations: config.GetAnnotations(), Mounts: config.GetMounts(),
		LogPath: path.Join(req.GetSandboxConfig().GetLogDirectory(), config.GetLogPath()),
	}}
	return &runtimeapi.CreateContainerResponse{ContainerId: id}, nil
}

func (r *Runtime) StartContainer(_ context.Context, req *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.containers[req.GetContainerId()]
	if c == nil {
		return nil, notFound(req.GetContainerId())
	}
	c.State, c.StartedAt = runtimeapi.ContainerState_CONTAINER_RUNNING, r.now()
	return &runtimeapi.StartContainerResponse{}, nil
}

func (r *Runtime) StopContainer(_ context.Context, req *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	r.Exit(req.GetContainerId(), 137)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.containers[req.GetContainerId()] == nil {
		return nil, notFound(req.GetContainerId())
	}
	return &runtimeapi.StopContainerResponse{}, nil
}

// ExecSync runs nothing, and succeeds in a container that runs.
func (r *Runtime) ExecSync(_ context.Context, req *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.containers[req.GetContainerId()]; c == nil || c.State != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return nil, status.Errorf(codes.Unknown, "container %q does not run", req.GetContainerId())
	}
	return &runtimeapi.ExecSyncResponse{}, nil
}

func (r *Runtime) RemoveContainer(_ context.Context, req *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	r.Lose(req.GetContainerId())
	return &runtimeapi.RemoveContainerResponse{}, nil
}

func (r *Runtime) ContainerStatus(_ context.Context, req *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.containers[req.GetContainerId()]
	if c == nil || r.amnesia {
		return nil, notFound(req.GetContainerId())
	}
	return &runtimeapi.ContainerStatusResponse{Status: c.status()}, nil
}

func (r *Runtime) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream grpc.ServerStreamingServer[runtimeapi.ContainerEventResponse]) error {
	events := make(chan *runtimeapi.ContainerEventResponse, 1024)
	r.mu.Lock()
	r.listeners[events] = true
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.listeners, events)
	}()
	for {
		select {
		case <-stream.Context().Done():
			return stream.Context().Err()
		case event := <-events:
			if err := stream.Send(event); err != nil {
				return err
			}
		}
	}
}
