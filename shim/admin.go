package shim

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/store/ledgerfile"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// daemon is the Server as an admin.Daemon.
type daemon struct{ *Server }

func (s daemon) Order(ctx context.Context, p *state.Pod, order state.Input) (*state.Pod, *state.Refusal) {
	_ = s.reread(ctx, briefly, p.UID(), p.Questions(state.Call{Verb: state.RunSandbox})...) // or else the ledger is the best that is known
	after, effects := s.step(p.UID(), order)
	s.ledger.FlushOwed(p.UID())
	return after, effects.Refusal
}

func (s daemon) Status() *adminpb.StatusResponse {
	_, diskErr := s.ledger.Health()
	reply := &adminpb.StatusResponse{
		Version: s.cfg.Version, Mode: s.mode(),
		RuntimeEndpoint: s.cfg.RuntimeEndpoint, StateDir: s.cfg.StateDir, KubeletRoot: s.cfg.KubeletRoot,
		RuntimeError: errorText(s.runtimeFault.get()), LedgerError: errorText(diskErr), SetAside: ledgerfile.SetAside(s.cfg.StateDir),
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

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
