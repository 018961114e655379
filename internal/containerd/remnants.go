// Package containerd finds and removes what containerd keeps of a start that
// was cut short. It alone uses containerd's own API, as no CRI call reaches that.
//
// If RunPodSandbox or StartContainer is cancelled just as its task has been
// created, containerd fails the call and keeps the task: a shim, a mounted root
// file system, and a runc that waits in the pod's cgroup to start the workload.
// Such a container cannot be removed. Such a sandbox can, but in 2.4 only from the lists.
package containerd

import (
	"context"
	"fmt"
	"slices"
	"time"

	containers "github.com/containerd/containerd/api/services/containers/v1"
	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

// kindLabel marks a container that containerd made for a CRI call. Its values are those of state.Kind.
const kindLabel = "io.cri-containerd.kind"

// Remnant is what containerd holds for a sandbox or container that, by its CRI, is over.
type Remnant struct {
	kind state.Kind
	id   string
	// task is nil if there is none.
	task *task.Process
	// unlisted means that CRI has no record, so that no removal will come for the container.
	unlisted bool
}

func (r Remnant) String() string {
	return fmt.Sprintf("what containerd kept of %s %.13s", r.kind, r.id)
}

func inNamespace(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "containerd-namespace", "k8s.io")
}

// Remnants returns those of an inactive pod. Whatever was made since it became
// inactive is left out: a start that bypasses the proxy looks like a remnant until it returns.
func Remnants(ctx context.Context, runtime cri.Runtime, p *state.Pod, since time.Time) ([]Remnant, error) {
	ctx = inNamespace(ctx)
	filters := []string{fmt.Sprintf("labels.%q==%q", cri.UIDLabel, p.UID())}
	for r := range p.Records() { // a pod that no kubelet owns need not have the label
		filters = append(filters, fmt.Sprintf("id==%q", r.ID))
	}
	reply, err := containers.NewContainersClient(runtime.Conn).List(ctx, &containers.ListContainersRequest{Filters: filters})
	if status.Code(err) == codes.Unimplemented { // something that passes on only the CRI is in between
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list containerd's containers: %w", err)
	}
	var found []Remnant
	for _, c := range reply.GetContainers() {
		if !madeFor(p, c) || !c.GetCreatedAt().AsTime().Before(since) {
			continue
		}
		r := Remnant{kind: state.Kind(c.GetLabels()[kindLabel]), id: c.GetID()}
		if is, err := r.examine(ctx, runtime); err != nil {
			return nil, fmt.Errorf("%s %.13s: %w", r.kind, r.id, err)
		} else if is {
			found = append(found, r)
		}
	}
	return found, nil
}

func madeFor(p *state.Pod, c *containers.Container) bool {
	_, known := p.Record(c.GetID())
	return slices.Contains([]state.Kind{state.Sandbox, state.Container}, state.Kind(c.GetLabels()[kindLabel])) &&
		(c.GetLabels()[cri.UIDLabel] == p.UID() || known)
}

// examine reports whether r is a remnant. CRI is asked first: once that has a
// record as ended, a task of that id is no longer its to delete.
func (r *Remnant) examine(ctx context.Context, runtime cri.Runtime) (bool, error) {
	listed, _, err := runtime.Status(ctx, r.kind, r.id)
	if r.unlisted = cri.IsNotFound(err); !r.unlisted && (err != nil || listed.State != state.Exited) {
		return false, err
	}
	reply, err := tasks.NewTasksClient(runtime.Conn).Get(ctx, &tasks.GetRequest{ContainerID: r.id})
	r.task = reply.GetProcess()
	return r.unlisted || r.task != nil, unlessNotFound(err)
}

// Remove deletes the task, unless a workload may run in it, and the container if CRI has let go of it.
func (r Remnant) Remove(ctx context.Context, runtime cri.Runtime) (err error) {
	ctx = inNamespace(ctx)
	switch now := r.task.GetStatus(); {
	case r.task == nil:
	case now == task.Status_CREATED || now == task.Status_STOPPED:
		_, err = tasks.NewTasksClient(runtime.Conn).Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: r.id})
	default:
		err = fmt.Errorf("its task is %s, and is not killed", now)
	}
	if unlessNotFound(err) == nil && r.unlisted {
		_, err = containers.NewContainersClient(runtime.Conn).Delete(ctx, &containers.DeleteContainerRequest{ID: r.id})
	}
	if unlessNotFound(err) != nil {
		return fmt.Errorf("%s: %w", r, err)
	}
	return nil
}

// TaskRuns asks for the task of a container, which containerd may have even if its CRI has lost the record.
func TaskRuns(ctx context.Context, runtime cri.Runtime, id string) state.Answer {
	reply, err := tasks.NewTasksClient(runtime.Conn).Get(inNamespace(ctx), &tasks.GetRequest{ContainerID: id})
	switch now := reply.GetProcess().GetStatus(); {
	case cri.IsNotFound(err) || now == task.Status_STOPPED || now == task.Status_CREATED:
		return state.No
	case now != task.Status_UNKNOWN:
		return state.Yes
	}
	return state.Maybe
}

func unlessNotFound(err error) error {
	if cri.IsNotFound(err) {
		return nil
	}
	return err
}
