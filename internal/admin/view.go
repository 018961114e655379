package admin

import (
	"math"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

func summary(p *state.Pod) *adminpb.Pod {
	v := p.Verdict()
	out := &adminpb.Pod{
		Uid: p.UID, Namespace: p.Namespace, Name: p.Name, Origin: string(p.Origin),
		Phase: string(v.Phase), Reason: v.Reason, Source: string(v.Source),
		Active: p.Active(), Gone: p.Gone(), Reclaimed: p.Reclaimed(),
		Held: valid(p.Held()), Left: valid(p.Progress.Left),
		Refusals:  int32(min(p.Refusals, math.MaxInt32)),
		CreatedAt: timestamppb.New(p.Born),
	}
	for r := range p.All {
		if p.IsTombstone(r) {
			out.Tombstones++
		}
	}
	return out
}

// valid mends text that quotes file names: protobuf takes only UTF-8.
func valid(texts []string) (out []string) {
	for _, text := range texts {
		out = append(out, strings.ToValidUTF8(text, "\uFFFD"))
	}
	return out
}

func detail(p *state.Pod) *adminpb.InspectPodResponse {
	out := &adminpb.InspectPodResponse{Pod: summary(p), CgroupParent: p.Cgroup}
	if p.Spec != nil {
		out.RestartPolicy = string(p.Spec.Policy)
	}
	for r := range p.All {
		switch {
		case r.Past:
		case r.Kind == state.Sandbox:
			out.Sandboxes = append(out.Sandboxes, record(r))
		default:
			out.Containers = append(out.Containers, record(r))
		}
	}
	for _, e := range p.History {
		out.History = append(out.History, &adminpb.Event{Time: timestamppb.New(e.Time), Kind: string(e.Kind), Detail: e.Detail})
	}
	return out
}

func record(r *state.Record) *adminpb.Record {
	out := &adminpb.Record{Id: r.ID, Name: r.Name, Attempt: r.Attempt, Lost: r.Lost, Hidden: r.Hidden}
	code, reason, ended := r.Outcome()
	switch {
	case r.Kind == state.Sandbox && r.State == state.Live && !r.Lost:
		out.State = "Ready"
	case r.Kind == state.Sandbox:
		out.State = "NotReady"
	case ended:
		out.State, out.ExitCode, out.Reason = "Exited", &code, reason
	case r.State == state.Created:
		out.State = "Created"
	case r.State == state.Live:
		out.State = "Running"
	default:
		out.State = "Unknown"
	}
	return out
}
