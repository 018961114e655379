package cri

import (
	"cmp"
	"path"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

func identity(m *runtimeapi.PodSandboxMetadata, annotations map[string]string) state.Identity {
	return state.Identity{
		UID: m.GetUid(), Namespace: m.GetNamespace(), Name: m.GetName(),
		Origin:  state.Origin(annotations["kubernetes.io/config.source"]),
		Ignore:  annotations["cri-ledger.io/ignore"] == "true",
		RunOnce: annotations["cri-ledger.io/run-once"] == "true",
	}
}

// Made returns what a successful call made, given the id in its reply. That
// takes no question to the runtime, which might go unanswered.
type Made func(id string) state.Status

// ParseRun reads a RunPodSandbox request.
func ParseRun(req Raw) (state.Call, Made, error) {
	var r runtimeapi.RunPodSandboxRequest
	err := proto.Unmarshal(req, &r)
	config := r.GetConfig()
	call := state.Call{
		Verb: state.RunSandbox, Pod: identity(config.GetMetadata(), config.GetAnnotations()), ConfigSeen: config.GetAnnotations()["kubernetes.io/config.seen"],
		Attempt: config.GetMetadata().GetAttempt(), Cgroup: config.GetLinux().GetCgroupParent(), LogDir: config.GetLogDirectory(),
	}
	return call, func(id string) state.Status {
		return sandboxRecord(&runtimeapi.PodSandboxStatus{
			Id: id, Metadata: config.GetMetadata(), CreatedAt: time.Now().UnixNano(),
			Labels: config.GetLabels(), Annotations: config.GetAnnotations(), RuntimeHandler: r.GetRuntimeHandler(),
		})
	}, err
}

// ParseCreate reads a CreateContainer request.
func ParseCreate(req Raw) (state.Call, Made, error) {
	var r runtimeapi.CreateContainerRequest
	err := proto.Unmarshal(req, &r)
	config := r.GetConfig()
	call := state.Call{Verb: state.CreateContainer, Target: r.GetPodSandboxId(), Name: config.GetMetadata().GetName(), Attempt: config.GetMetadata().GetAttempt()}
	return call, func(id string) state.Status {
		image := config.GetImage()
		s := &runtimeapi.ContainerStatus{
			Id: id, Metadata: config.GetMetadata(), CreatedAt: time.Now().UnixNano(),
			Image: &runtimeapi.ImageSpec{Image: cmp.Or(image.GetUserSpecifiedImage(), image.GetImage())}, ImageRef: image.GetImage(),
			Labels: config.GetLabels(), Annotations: config.GetAnnotations(), Mounts: config.GetMounts(),
		}
		if dir := r.GetSandboxConfig().GetLogDirectory(); dir != "" && config.GetLogPath() != "" {
			s.LogPath = path.Join(dir, config.GetLogPath())
		}
		return containerRecord(s)
	}, err
}

// ParseTrace reads the target of a stop or a hook.
func ParseTrace(verb state.Verb, req Raw) state.Trace {
	switch verb {
	case state.StopContainer, state.StopSandbox:
		return state.Trace{Verb: verb, Target: ScanID(req)}
	case "ExecSync": // a probe has a timeout
		if r := new(runtimeapi.ExecSyncRequest); proto.Unmarshal(req, r) == nil && r.GetTimeout() == 0 {
			return state.Trace{Verb: state.Hook, Target: r.GetContainerId()}
		}
	}
	return state.Trace{Verb: verb}
}

// Decode reads the whole status, and for a sandbox what that says of its pod. A
// container's SandboxID is not in it: only lists and requests have that.
func (p PartialStatus) Decode(kind state.Kind) (state.Status, *state.Identity, error) {
	if p.ID == "" {
		return state.Status{}, nil, errMalformed
	}
	if kind == state.Sandbox {
		var s runtimeapi.PodSandboxStatus
		err := proto.Unmarshal(p.status, &s)
		pod := identity(s.GetMetadata(), s.GetAnnotations())
		return sandboxRecord(&s), &pod, err
	}
	var s runtimeapi.ContainerStatus
	err := proto.Unmarshal(p.status, &s)
	return containerRecord(&s), nil, err
}

func sandboxRecord(s *runtimeapi.PodSandboxStatus) state.Status {
	return state.Status{
		Kind: state.Sandbox, ID: s.GetId(), Attempt: s.GetMetadata().GetAttempt(),
		State: stateOf(state.Sandbox, int32(s.GetState())), CreatedAt: s.GetCreatedAt(), Wire: keptSandbox(s),
	}
}

func containerRecord(s *runtimeapi.ContainerStatus) state.Status {
	wire := keptContainer(s) // which cuts secrets out of the message
	return state.Status{
		Kind: state.Container, ID: s.GetId(), Name: s.GetMetadata().GetName(), Attempt: s.GetMetadata().GetAttempt(),
		State: stateOf(state.Container, int32(s.GetState())), CreatedAt: s.GetCreatedAt(),
		ExitCode: s.GetExitCode(), Reason: s.GetReason(), LogPath: s.GetLogPath(), Wire: wire,
		Image: cmp.Or(s.GetImage().GetUserSpecifiedImage(), s.GetImage().GetImage()), Message: s.GetMessage(),
		StartedAt: s.GetStartedAt(), FinishedAt: s.GetFinishedAt(),
	}
}
