package shim

import (
	"context"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/observe"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// daemon is the Server as an admin.Daemon.
type daemon struct{ *Server }

func (s daemon) Order(ctx context.Context, p *state.Pod, order state.Input) (*state.Pod, *state.Refusal) {
	s.observer.Track(p.UID())                                                                                // it may be in the archive
	_ = s.observer.Reread(ctx, observe.Briefly, p.UID(), p.Admit(state.Call{Verb: state.RunSandbox}).Ask...) // or else the ledger is the best that is known
	after, effects := s.observer.Step(p.UID(), order)
	s.ledger.FlushOwed(p.UID())
	return after, effects.Refusal
}

func (s daemon) Status() *adminpb.StatusResponse {
	_, diskErr := s.ledger.Health()
	files := s.ledger.Files()
	reply := &adminpb.StatusResponse{
		Version: s.cfg.Version, Mode: s.mode(),
		RuntimeEndpoint: s.cfg.RuntimeEndpoint, StateDir: s.cfg.StateDir, KubeletRoot: s.cfg.KubeletRoot,
		RuntimeError: errorText(s.observer.RuntimeFault.Get()), LedgerError: errorText(diskErr), SetAside: files.SetAside,
		Sources: s.sources(), MetricsError: errorText(s.metrics.fault.Get()),
		KubeletUnrecognised: s.observer.Unrecognised.Load(),
	}
	if at := s.observer.KubeletSeen.Load(); at != nil {
		reply.KubeletSeenAt = timestamppb.New(*at)
	}
	s.cfg.Process.Describe(reply)
	return reply
}

func (s daemon) Calls() *adminpb.ListCallsResponse {
	return &adminpb.ListCallsResponse{Calls: s.calls.InFlight(), Recent: s.calls.Recent()}
}

func (s daemon) Reload(ctx context.Context, environment []string) error {
	return s.cfg.Process.Reload(ctx, environment)
}

func (s *Server) sources() (sources []*adminpb.Source) {
	add := func(name string, err error) {
		sources = append(sources, &adminpb.Source{Name: name, Synced: err == nil, Error: errorText(err)})
	}
	if s.cfg.ForwardOnly {
		return nil
	}
	if s.observer.API != nil {
		_, err := s.observer.API.Roster()
		add("api-server", err)
	}
	_, err := s.observer.PodsAPI.Roster()
	add("pods-api", err)
	add("pod-directories", s.observer.RootFault.Get())
	return sources
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return strings.ToValidUTF8(err.Error(), "\uFFFD")
}
