package calls

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// describe says what a call of some age is about, and returns its grace period. Of the
// request it takes only names, as the rest may hold credentials, arguments or variables.
func (m *Monitor) describe(c *inflight.Call, age time.Duration) (_ *adminpb.Call, grace time.Duration) {
	out := &adminpb.Call{
		Method: strings.ToValidUTF8(c.Method, ""), Caller: c.Client, StartedAt: timestamppb.New(c.Began), Duration: durationpb.New(age), Count: 1,
	}
	var (
		pod       *runtimeapi.PodSandboxMetadata
		unbounded bool
	)
	switch c.Method {
	case "RunPodSandbox":
		pod = decode[runtimeapi.RunPodSandboxRequest](c).GetConfig().GetMetadata()
	case "CreateContainer":
		r := decode[runtimeapi.CreateContainerRequest](c)
		pod, out.Container = r.GetSandboxConfig().GetMetadata(), r.GetConfig().GetMetadata().GetName()
	case "PullImage":
		r := decode[runtimeapi.PullImageRequest](c)
		pod, out.Image, unbounded = r.GetSandboxConfig().GetMetadata(), r.GetImage().GetImage(), true
	case "StopContainer":
		grace = seconds(decode[runtimeapi.StopContainerRequest](c).GetTimeout())
	case "ExecSync": // a probe has a timeout, and a hook has none
		grace = seconds(decode[runtimeapi.ExecSyncRequest](c).GetTimeout())
		unbounded = grace == 0
	case "CheckpointContainer", "CheckpointPod", "RestorePod":
		unbounded = true
	}
	out.Namespace, out.Name, out.Uid = pod.GetNamespace(), pod.GetName(), pod.GetUid()
	for _, kind := range []state.Kind{state.Sandbox, state.Container} {
		if p, r := m.Find(kind, cri.ScanID(c.Request)); p != nil {
			id := p.Summary().Identity
			if out.Namespace, out.Name, out.Uid = id.Namespace, id.Name, id.UID; kind == state.Container {
				out.Container = r.Name
			}
		}
	}
	if p := m.Pod(out.GetUid()); p != nil {
		out.Owner = p.Summary().Owner
	}
	out.Stuck = !unbounded && age-grace >= stuckAfter
	return out, grace
}

// seconds keeps an absurd timeout from overflowing.
func seconds(n int64) time.Duration { return time.Duration(min(max(n, 0), 1<<32)) * time.Second }

// decode returns an empty request for a malformed one, which is the runtime's to judge.
func decode[T any, P interface {
	*T
	proto.Message
}](c *inflight.Call) P {
	if request := P(new(T)); proto.Unmarshal(c.Request, request) == nil {
		return request
	}
	return nil
}

// Outline returns a request that has only what describe reads of the call's own.
func Outline(c *inflight.Call) cri.Raw {
	var outline proto.Message
	named := func(config *runtimeapi.PodSandboxConfig) *runtimeapi.PodSandboxConfig {
		return &runtimeapi.PodSandboxConfig{Metadata: config.GetMetadata()}
	}
	switch id := cri.ScanID(c.Request); c.Method {
	case "RunPodSandbox":
		outline = &runtimeapi.RunPodSandboxRequest{Config: named(decode[runtimeapi.RunPodSandboxRequest](c).GetConfig())}
	case "CreateContainer":
		r := decode[runtimeapi.CreateContainerRequest](c)
		outline = &runtimeapi.CreateContainerRequest{
			PodSandboxId: id, Config: &runtimeapi.ContainerConfig{Metadata: r.GetConfig().GetMetadata()}, SandboxConfig: named(r.GetSandboxConfig()),
		}
	case "PullImage":
		r := decode[runtimeapi.PullImageRequest](c)
		outline = &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: r.GetImage().GetImage()}, SandboxConfig: named(r.GetSandboxConfig())}
	case "ExecSync":
		outline = &runtimeapi.ExecSyncRequest{ContainerId: id, Timeout: decode[runtimeapi.ExecSyncRequest](c).GetTimeout()}
	case "StopContainer", "StartContainer", "RemoveContainer", "StopPodSandbox", "RemovePodSandbox":
		return c.Request
	}
	wire, _ := proto.Marshal(outline) // what was decoded encodes
	return wire
}

// Subject is a call's method, with its container or image.
func Subject(c *adminpb.Call) string {
	if what := cmp.Or(c.GetContainer(), c.GetImage()); what != "" {
		return c.GetMethod() + " of " + what
	}
	return c.GetMethod()
}
