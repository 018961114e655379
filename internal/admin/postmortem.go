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
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// GetLog returns what was kept of a container's log.
func (r *Reader) GetLog(_ context.Context, req *adminpb.GetLogRequest) (*adminpb.GetLogResponse, error) {
	p, err := r.find(req.GetPod())
	if err != nil {
		return nil, err
	}
	var names, kept []string
	for _, c := range detail(p).GetContainers() {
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

// ListIncidents returns those of every pod.
func (r *Reader) ListIncidents(context.Context, *adminpb.ListIncidentsRequest) (*adminpb.ListIncidentsResponse, error) {
	if r.ledger == nil {
		return nil, errNoLedger
	}
	all, err := r.ledger.All()
	if err != nil {
		return nil, err
	}
	reply := new(adminpb.ListIncidentsResponse)
	for p := range all {
		pod := p.Summary()
		if pod.Pruned && len(pod.Incidents) == 0 {
			reply.HarmlessPrunes++
		}
		for _, in := range pod.Incidents {
			reply.Incidents = append(reply.Incidents, &adminpb.Incident{
				Time: timestamppb.New(in.Time), Namespace: pod.Namespace, Name: pod.Name, Uid: pod.UID,
				Container: in.Container, Kind: string(in.Harm), Prevented: in.Prevented, Detail: in.Detail,
			})
		}
	}
	slices.SortStableFunc(reply.GetIncidents(), func(a, b *adminpb.Incident) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
	return reply, nil
}
