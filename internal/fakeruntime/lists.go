//nolint:revive // the methods are the CRI's, and documented there
package fakeruntime

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// batch is how many entries go in one message of a streamed list.
const batch = 2

func selects(selector, labels map[string]string) bool {
	for key, want := range selector {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

func (r *Runtime) listSandboxes(f *runtimeapi.PodSandboxFilter) (items []*runtimeapi.PodSandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, s := range r.sandboxes {
		if !r.amnesia && strings.HasPrefix(id, f.GetId()) && selects(f.GetLabelSelector(), s.Labels) &&
			(f.GetState() == nil || f.GetState().GetState() == s.State) {
			items = append(items, &runtimeapi.PodSandbox{
				Id: id, Metadata: s.Metadata, State: s.State, CreatedAt: s.CreatedAt, Labels: s.Labels, Annotations: s.Annotations,
			})
		}
	}
	return items
}

func (r *Runtime) listContainers(f *runtimeapi.ContainerFilter) (items []*runtimeapi.Container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, c := range r.containers {
		if !r.amnesia && strings.HasPrefix(id, f.GetId()) && strings.HasPrefix(c.sandbox, f.GetPodSandboxId()) &&
			selects(f.GetLabelSelector(), c.Labels) && (f.GetState() == nil || f.GetState().GetState() == c.State) {
			items = append(items, &runtimeapi.Container{
				Id: id, PodSandboxId: c.sandbox, Metadata: c.Metadata, Image: c.Image, ImageRef: c.ImageRef,
				State: c.State, CreatedAt: c.CreatedAt, Labels: c.Labels, Annotations: c.Annotations,
			})
		}
	}
	return items
}

func (r *Runtime) ListPodSandbox(_ context.Context, req *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	return &runtimeapi.ListPodSandboxResponse{Items: r.listSandboxes(req.GetFilter())}, nil
}

func (r *Runtime) ListContainers(_ context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: r.listContainers(req.GetFilter())}, nil
}

func inBatches[Item any](ctx context.Context, r *Runtime, method string, items []Item, send func([]Item) error) error {
	id := ""
	for chunk := range slices.Chunk(items, batch) {
		if err := r.before(ctx, method, id); err != nil {
			return err
		}
		if err := send(chunk); err != nil {
			return err
		}
		id = "more"
	}
	return nil
}

func (r *Runtime) StreamPodSandboxes(req *runtimeapi.StreamPodSandboxesRequest, stream grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxesResponse]) error {
	return inBatches(stream.Context(), r, "StreamPodSandboxes", r.listSandboxes(req.GetFilter()), func(items []*runtimeapi.PodSandbox) error {
		return stream.Send(&runtimeapi.StreamPodSandboxesResponse{PodSandboxes: items})
	})
}

func (r *Runtime) StreamContainers(req *runtimeapi.StreamContainersRequest, stream grpc.ServerStreamingServer[runtimeapi.StreamContainersResponse]) error {
	return inBatches(stream.Context(), r, "StreamContainers", r.listContainers(req.GetFilter()), func(items []*runtimeapi.Container) error {
		return stream.Send(&runtimeapi.StreamContainersResponse{Containers: items})
	})
}
