package shim

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// daemon is the Server as an admin.Daemon.
type daemon struct{ *Server }

func (s daemon) Order(ctx context.Context, p *state.Pod, order state.Input) (*state.Pod, *state.Refusal) {
	s.track(p.UID())                                                                        // it may be in the archive
	_ = s.reread(ctx, briefly, p.UID(), p.Questions(state.Call{Verb: state.RunSandbox})...) // or else the ledger is the best that is known
	after, effects := s.step(p.UID(), order)
	s.ledger.FlushOwed(p.UID())
	return after, effects.Refusal
}

func (s daemon) Status() *adminpb.StatusResponse {
	_, diskErr := s.ledger.Health()
	files := s.ledger.Files()
	reply := &adminpb.StatusResponse{
		Version: s.cfg.Version, Mode: s.mode(),
		RuntimeEndpoint: s.cfg.RuntimeEndpoint, StateDir: s.cfg.StateDir, KubeletRoot: s.cfg.KubeletRoot,
		RuntimeError: errorText(s.runtimeFault.get()), LedgerError: errorText(diskErr), SetAside: files.SetAside,
		Sources: s.sources(), MetricsError: errorText(s.metrics.fault.get()),
		KubeletUnrecognised: s.unrecognised.Load(),
	}
	if at := s.kubeletSeen.Load(); at != nil {
		reply.KubeletSeenAt = timestamppb.New(*at)
	}
	if s.cfg.Service != nil {
		s.cfg.Service.Describe(reply)
	}
	return reply
}

func (s daemon) Calls() *adminpb.ListCallsResponse {
	return &adminpb.ListCallsResponse{Calls: s.calls.InFlight(), Recent: s.calls.Recent()}
}

func (s daemon) Reload(ctx context.Context, environment []string) error {
	if s.cfg.Service == nil {
		return errors.ErrUnsupported
	}
	return s.cfg.Service.Reload(ctx, environment)
}

func (s *Server) sources() (sources []*adminpb.Source) {
	add := func(name string, err error) {
		sources = append(sources, &adminpb.Source{Name: name, Synced: err == nil, Error: errorText(err)})
	}
	if s.cfg.ForwardOnly {
		return nil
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
	return strings.ToValidUTF8(err.Error(), "\uFFFD")
}
