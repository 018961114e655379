package shim

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// Amend implements admin.Daemon.
func (s *Server) Amend(ctx context.Context, uid string, change func(*state.Pod)) *state.Pod {
	if p := s.ledger.Pod(uid); p != nil {
		s.refresh(ctx, p, unfinished)
	}
	defer s.ledger.Flush()
	return s.survey(uid, change)
}

// Status implements admin.Daemon.
func (s *Server) Status() *adminpb.StatusResponse {
	health := s.ledger.Health()
	reply := &adminpb.StatusResponse{
		Version: s.cfg.Version, Mode: s.mode(),
		RuntimeEndpoint: s.cfg.RuntimeEndpoint, StateDir: s.cfg.StateDir, KubeletRoot: s.cfg.KubeletRoot,
		RuntimeError: errorText(s.runtimeFault.get()), LedgerError: errorText(health.Err), SetAside: health.SetAside,
		Sources: s.sources(),
	}
	if at := s.kubeletSeen.Load(); at != nil {
		reply.KubeletSeenAt = timestamppb.New(*at)
	}
	return reply
}

func (s *Server) sources() (sources []*adminpb.Source) {
	add := func(name string, err error) {
		sources = append(sources, &adminpb.Source{Name: name, Synced: err == nil, Error: errorText(err)})
	}
	if s.api != nil {
		_, err := s.api.Roster()
		add("api-server", err)
	}
	_, err := s.podsAPI.Roster()
	add("pods-api", err)
	add("pod-directories", s.rootFault.get())
	return sources
}
