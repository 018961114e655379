package admin

import (
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

func summary(p *state.Pod) *adminpb.Pod {
	s := p.Summary()
	out := &adminpb.Pod{
		Uid: s.UID, Namespace: s.Namespace, Name: s.Name, Origin: string(s.Origin),
		Phase: string(s.Phase), Reason: s.Reason, ReasonCode: s.Code, Source: s.Source, ExitCode: s.ExitCode,
		Active: s.Active, Gone: s.Gone, Reclaimed: s.Reclaimed, Terminal: s.Terminal, Drained: s.Drained,
		Refusals: int32(min(s.Refusals, math.MaxInt32)), CreatedAt: timestamppb.New(s.Born), Owner: s.Owner,
	}
	for _, h := range s.Holds {
		// Either may quote a file's name, and protobuf takes only UTF-8.
		h.Subject, h.Detail = strings.ToValidUTF8(h.Subject, "\uFFFD"), strings.ToValidUTF8(h.Detail, "\uFFFD")
		out.Holds = append(out.Holds, &adminpb.Hold{Code: string(h.Code), Subject: h.Subject, Detail: h.Detail, Stuck: h.Stuck})
		if h.Code == state.LeftToKubelet {
			out.Left = append(out.Left, h.Subject)
		} else {
			out.Held = append(out.Held, h.String())
		}
		if h.Stuck {
			out.Stuck = append(out.Stuck, h.String())
		}
	}
	for r := range p.Records() {
		if r.HasTombstone() {
			out.Tombstones++
		}
		if r.MayRun() {
			out.Running = append(out.Running, r.Name)
		}
	}
	return out
}

func detail(p *state.Pod) *adminpb.InspectPodResponse {
	s := p.Summary()
	out := &adminpb.InspectPodResponse{Pod: summary(p), CgroupParent: p.Cgroup(), RestartPolicy: string(s.RestartPolicy)}
	for _, r := range s.Removed {
		out.Containers = append(out.Containers, record(r))
	}
	for r := range p.Records() {
		switch {
		case r.Past():
		case r.Kind == state.Sandbox:
			out.Sandboxes = append(out.Sandboxes, record(r))
		default:
			out.Containers = append(out.Containers, record(r))
		}
	}
	for _, e := range s.History {
		out.History = append(out.History, &adminpb.Event{Time: timestamppb.New(e.Time), Kind: string(e.Kind), Detail: e.Detail})
	}
	return out
}

func moment(unixNano int64) *timestamppb.Timestamp {
	if unixNano <= 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, unixNano))
}

func record(r state.Record) *adminpb.Record {
	out := &adminpb.Record{
		Id: r.ID, Name: r.Name, Attempt: r.Attempt, Lost: r.Lost(), Hidden: r.Hidden(),
		Image: r.Image, StartedAt: moment(r.StartedAt), FinishedAt: moment(r.FinishedAt), Message: r.Message, StoppedBy: r.StoppedBy,
	}
	code, reason, ended := r.Result()
	switch {
	case r.Kind == state.Sandbox && r.State == state.Running && !r.Lost():
		out.State = "Ready"
	case r.Kind == state.Sandbox:
		out.State = "NotReady"
	case ended:
		out.State, out.ExitCode, out.Reason = "Exited", &code, reason
	case r.State == state.Created && !r.Lost():
		out.State = "Created"
	case r.State == state.Running && !r.Lost():
		out.State = "Running"
	default:
		out.State = "Unknown"
	}
	return out
}
