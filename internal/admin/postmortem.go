package admin

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/logtail"
	"github.com/cri-ledger/cri-ledger/internal/values"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// GetLog returns what was kept of a container's log.
func (r *Reader) GetLog(_ context.Context, req *adminpb.GetLogRequest) (*adminpb.GetLogResponse, error) {
	p, err := r.find(req.GetPod())
	if err != nil {
		return nil, err
	}
	var names, kept []string
	for _, c := range r.detail(p).GetContainers() {
		names = append(names, c.GetName())
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if name := req.GetContainer(); slices.Contains(names, name) {
		names = []string{name}
	} else if name != "" {
		return nil, status.Errorf(codes.NotFound, "pod %s has no container %q, but %q", p, name, names)
	}
	reply := new(adminpb.GetLogResponse)
	for _, name := range names {
		if text, err := logtail.Read(r.stateDir, p.UID(), name); err == nil {
			reply.Text, kept = text, append(kept, name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, status.Error(codes.Internal, err.Error())
		}
	}
	switch len(kept) {
	case 0:
		return nil, status.Errorf(codes.NotFound, "no such log of pod %s was kept: that takes a container that ended while keep-logs was set", p)
	case 1:
		return reply, nil
	}
	return nil, status.Errorf(codes.InvalidArgument, "pod %s has several logs; choose with -c: %s", p, strings.Join(kept, ", "))
}

// ListIncidents returns those that the request asks for.
func (r *Reader) ListIncidents(_ context.Context, req *adminpb.ListIncidentsRequest) (*adminpb.ListIncidentsResponse, error) {
	if r.ledger == nil {
		return nil, errNoLedger
	}
	owner, err := values.ParseOwner(req.GetOwner())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	since := req.GetSince().AsTime()
	all, err := r.ledger.All()
	if err != nil {
		return nil, err
	}
	reply := new(adminpb.ListIncidentsResponse)
	for p := range all {
		pod := p.Summary()
		if req.GetNamespace() != "" && pod.Namespace != req.GetNamespace() || !owner.Matches(pod.Owner) {
			continue
		}
		lostSince := func(e state.Event) bool { return e.Kind == state.EventLost && !e.Time.Before(since) }
		if pod.Pruned && len(pod.Incidents) == 0 && (req.GetSince() == nil || slices.ContainsFunc(pod.History, lostSince)) {
			reply.HarmlessPrunes++
		}
		for _, in := range pod.Incidents {
			if in.Time.Before(since) {
				continue
			}
			reply.Incidents = append(reply.Incidents, &adminpb.Incident{
				Time: timestamppb.New(in.Time), Namespace: pod.Namespace, Name: pod.Name, Uid: pod.UID, Owner: pod.Owner,
				Container: in.Container, Kind: string(in.Harm), Prevented: in.Prevented, Detail: in.Detail, JobRetries: in.JobRetries,
			})
		}
	}
	slices.SortStableFunc(reply.GetIncidents(), func(a, b *adminpb.Incident) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
	return reply, nil
}
