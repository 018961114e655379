package cri

import (
	"maps"
	"regexp"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// The annotations by which a pod's author steers the proxy. Each takes "true".
const (
	IgnoreAnnotation  = "cri-ledger.io/ignore"
	RunOnceAnnotation = "cri-ledger.io/run-once"
)

func identity(m *runtimeapi.PodSandboxMetadata, annotations map[string]string) state.Identity {
	return state.Identity{
		UID: m.GetUid(), Namespace: m.GetNamespace(), Name: m.GetName(),
		Origin:  state.Origin(annotations["kubernetes.io/config.source"]),
		Seen:    annotations["kubernetes.io/config.seen"],
		Ignore:  annotations[IgnoreAnnotation] == "true",
		RunOnce: annotations[RunOnceAnnotation] == "true",
	}
}

// ParseRun reads a RunPodSandbox request.
func ParseRun(req Raw) (state.SandboxRequest, error) {
	var r runtimeapi.RunPodSandboxRequest
	err := proto.Unmarshal(req, &r)
	config := r.GetConfig()
	return state.SandboxRequest{
		Identity: identity(config.GetMetadata(), config.GetAnnotations()),
		Attempt:  config.GetMetadata().GetAttempt(),
		Cgroup:   config.GetLinux().GetCgroupParent(),
	}, err
}

// ParseCreate reads a CreateContainer request.
func ParseCreate(req Raw) (sandboxID, name string, err error) {
	var r runtimeapi.CreateContainerRequest
	err = proto.Unmarshal(req, &r)
	return r.GetPodSandboxId(), r.GetConfig().GetMetadata().GetName(), err
}

// Status is a status in the ledger's terms. A container's SandboxID is not in
// it: only lists and requests have that.
type Status struct {
	state.Record
	// Identity is set for a sandbox.
	Identity *state.Identity
}

// Decode reads the whole status that a glimpse was taken of.
func (g Glimpse) Decode(kind state.Kind) (Status, error) {
	if g.ID == "" {
		return Status{}, errMalformed
	}
	if kind == state.Sandbox {
		return sandboxStatus(g.status)
	}
	return containerStatus(g.status)
}

// Kept statuses are encoded the same way each time, so that reading one again
// is no change to write.
var stable = proto.MarshalOptions{Deterministic: true}

func sandboxStatus(wire []byte) (Status, error) {
	var s runtimeapi.PodSandboxStatus
	if err := proto.Unmarshal(wire, &s); err != nil {
		return Status{}, err
	}
	id := identity(s.GetMetadata(), s.GetAnnotations())
	s.Network = nil // its address may be another pod's by the time that it is shown
	maps.DeleteFunc(s.Annotations, secret)
	kept, err := stable.Marshal(&s)
	return Status{Identity: &id, Record: state.Record{
		Kind: state.Sandbox, ID: s.GetId(), Attempt: s.GetMetadata().GetAttempt(),
		Reading: state.Reading{State: stateOf(state.Sandbox, int32(s.GetState())), CreatedAt: s.GetCreatedAt(), Status: kept},
	}}, err
}

func containerStatus(wire []byte) (Status, error) {
	var s runtimeapi.ContainerStatus
	if err := proto.Unmarshal(wire, &s); err != nil {
		return Status{}, err
	}
	maps.DeleteFunc(s.Annotations, secret)
	maps.DeleteFunc(s.GetImage().GetAnnotations(), secret)
	if s.GetStartedAt() <= 0 || s.GetReason() == "StartError" {
		s.Message = "" // it quotes the command that failed to start
	}
	kept, err := stable.Marshal(&s)
	return Status{Record: state.Record{
		Kind: state.Container, ID: s.GetId(), Name: s.GetMetadata().GetName(), Attempt: s.GetMetadata().GetAttempt(),
		Reading: state.Reading{
			State: stateOf(state.Container, int32(s.GetState())), CreatedAt: s.GetCreatedAt(),
			ExitCode: s.GetExitCode(), Reason: s.GetReason(), LogPath: s.GetLogPath(), Status: kept,
		},
	}}, err
}

var quotesSpec = regexp.MustCompile(`"(env|command|args)\\*"\s*:`)

// secret reports whether an annotation may hold a command or an environment.
// Deployment tools copy the whole spec into one, each under its own key.
func secret(key, value string) bool {
	return key == "io.kubernetes.container.preStopHandler" ||
		key == "kubectl.kubernetes.io/last-applied-configuration" ||
		quotesSpec.MatchString(value)
}
