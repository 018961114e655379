package admin

import (
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/volumes"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

func (r *Reader) summary(p *state.Pod) *adminpb.Pod {
	s, cause := p.Summary(), p.Cause()
	out := &adminpb.Pod{
		Uid: s.UID, Namespace: s.Namespace, Name: s.Name, Origin: string(s.Origin),
		Phase: string(s.Phase), Reason: s.Reason, ReasonCode: s.Code, Source: s.Source, ExitCode: s.ExitCode,
		Active: s.Active, Gone: s.Gone, Reclaimed: s.Reclaimed, Terminal: s.Terminal, Drained: s.Drained,
		Refusals: int32(min(s.Refusals, math.MaxInt32)), CreatedAt: timestamppb.New(s.Born), Owner: s.Owner,
		Cause: cause.Detail, CauseCode: cause.Code, Terminating: r.terminating(p),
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
	for rec := range p.Records() {
		if rec.HasTombstone() {
			out.Tombstones++
		}
		if rec.MayRun() {
			out.Running = append(out.Running, rec.Name)
		}
	}
	return out
}

func (r *Reader) terminating(p *state.Pod) *adminpb.Terminating {
	t := p.Terminating(func() []string { return r.mounts(p.UID()) })
	if t == nil {
		return nil
	}
	out := &adminpb.Terminating{Since: timestamppb.New(t.Since), Deadline: timestamppb.New(t.Deadline)}
	for _, w := range t.WaitsFor {
		out.WaitsFor = append(out.WaitsFor, &adminpb.Wait{Code: string(w.Code), Subject: w.Subject, Detail: w.Detail})
	}
	return out
}

// mounts names none if it cannot look, and what the pod waits for is then not known.
func (r *Reader) mounts(uid string) (names []string) {
	if r.kubeletRoot == "" {
		return nil
	}
	all, _ := volumes.List(r.kubeletRoot, uid)
	for _, v := range all {
		if v.Mounted {
			names = append(names, strings.ToValidUTF8(v.String(), "\uFFFD"))
		}
	}
	return names
}

func (r *Reader) detail(p *state.Pod) *adminpb.InspectPodResponse {
	s := p.Summary()
	out := &adminpb.InspectPodResponse{Pod: r.summary(p), CgroupParent: p.Cgroup(), RestartPolicy: string(s.RestartPolicy)}
	for _, rec := range s.Removed {
		out.Containers = append(out.Containers, record(rec))
	}
	for rec := range p.Records() {
		switch {
		case rec.Past():
		case rec.Kind == state.Sandbox:
			out.Sandboxes = append(out.Sandboxes, record(rec))
		default:
			out.Containers = append(out.Containers, record(rec))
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
	case r.Exit != nil: // the runtime has yet to say so
		out.State, out.ExitCode, out.Reason, out.FinishedAt = "Exited", new(r.Exit.Code), r.Exit.Reason, moment(r.Exit.FinishedAt)
	case r.State == state.Created && !r.Lost():
		out.State = "Created"
	case r.State == state.Running && !r.Lost():
		out.State = "Running"
	default:
		out.State = "Unknown"
	}
	return out
}
