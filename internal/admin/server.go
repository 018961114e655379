// Package admin serves the admin API from a ledger, live or read from its file.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// Daemon is the running proxy.
type Daemon interface {
	// Amend changes a pod and waits for the disk. It returns nil if the pod has no record.
	Amend(ctx context.Context, uid string, change func(*state.Pod)) *state.Pod
	Status() *adminpb.StatusResponse
}

// Server implements adminpb.AdminServer.
type Server struct {
	adminpb.UnimplementedAdminServer

	ledger *state.Ledger
	daemon Daemon // nil when reading the file
}

// New serves a running proxy's ledger.
func New(ledger *state.Ledger, daemon Daemon) *Server { return &Server{ledger: ledger, daemon: daemon} }

// ReadFile serves the ledger in stateDir as it is on disk, for looking at only.
func ReadFile(stateDir string) (*Server, error) {
	ledger, err := state.Read(stateDir)
	if err != nil {
		return nil, err
	}
	return &Server{ledger: ledger}, nil
}

var errNoDaemon = status.Error(codes.Unavailable, "cri-ledger is not running")

// ListPods returns every pod.
func (s *Server) ListPods(context.Context, *adminpb.ListPodsRequest) (*adminpb.ListPodsResponse, error) {
	reply := &adminpb.ListPodsResponse{}
	for _, p := range s.pods() {
		reply.Pods = append(reply.Pods, summary(p))
	}
	return reply, nil
}

// InspectPod returns one pod in full.
func (s *Server) InspectPod(_ context.Context, req *adminpb.InspectPodRequest) (*adminpb.InspectPodResponse, error) {
	p, err := s.find(req.GetPod())
	if err != nil {
		return nil, err
	}
	return detail(p), nil
}

// ForgetPod drops a pod's evidence.
func (s *Server) ForgetPod(ctx context.Context, req *adminpb.ForgetPodRequest) (*adminpb.ForgetPodResponse, error) {
	reply := &adminpb.ForgetPodResponse{}
	_, err := s.amend(ctx, req.GetPod(), req.GetForce(), "its finished containers could then run a second time", func(p *state.Pod) {
		reply.Pod = summary(p)
		p.Forget()
	})
	return reply, err
}

// SealPod makes a pod terminal.
func (s *Server) SealPod(ctx context.Context, req *adminpb.SealPodRequest) (*adminpb.SealPodResponse, error) {
	reply := &adminpb.SealPodResponse{}
	p, err := s.amend(ctx, req.GetPod(), req.GetForce(), "what runs would go on, but nothing of the pod would ever start again", func(p *state.Pod) {
		if reply.AlreadySealed = p.Sealed; !p.Sealed && !p.Ignore {
			p.Seal()
		}
	})
	if err != nil {
		return nil, err
	}
	if !p.Sealed {
		return nil, status.Errorf(codes.FailedPrecondition, "pod %s is annotated to be ignored, so a seal would have no effect", p)
	}
	reply.Pod = summary(p)
	return reply, nil
}

// Status tells how the proxy is.
func (s *Server) Status(context.Context, *adminpb.StatusRequest) (*adminpb.StatusResponse, error) {
	if s.daemon == nil {
		return nil, errNoDaemon
	}
	return s.daemon.Status(), nil
}

func (s *Server) amend(ctx context.Context, name string, force bool, consequence string, change func(*state.Pod)) (*state.Pod, error) {
	if s.daemon == nil {
		return nil, errNoDaemon
	}
	found, err := s.find(name)
	if err != nil {
		return nil, err
	}
	p := s.daemon.Amend(ctx, found.UID, func(p *state.Pod) {
		if p.Runs() && !force {
			err = status.Errorf(codes.FailedPrecondition, "pod %s is running: %s; use --force to do it all the same", p, consequence)
			return
		}
		change(p)
	})
	if p == nil {
		return nil, status.Errorf(codes.NotFound, "the record of pod %s has just expired", found)
	}
	return p, err
}

// pods returns the pods that the operator has not had forgotten, in order.
func (s *Server) pods() []*state.Pod {
	pods := slices.DeleteFunc(s.ledger.Pods(), func(p *state.Pod) bool { return p.Forgotten })
	slices.SortFunc(pods, func(a, b *state.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})
	return pods
}

// find resolves a UID, then a name, then a prefix of a UID.
func (s *Server) find(name string) (*state.Pod, error) {
	if name == "" {
		return nil, status.Error(codes.InvalidArgument, "no pod named: give a UID, NAMESPACE/NAME or NAME")
	}
	if p := s.ledger.Pod(name); p != nil && p.Forgotten {
		return nil, status.Errorf(codes.FailedPrecondition, "pod %s was forgotten, and has not run since", p)
	} else if p != nil {
		return p, nil
	}
	pods := s.pods()
	matching := func(match func(*state.Pod) bool) []*state.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(p *state.Pod) bool { return !match(p) })
	}
	found := matching(func(p *state.Pod) bool { return p.Name == name || p.String() == name })
	if len(found) == 0 {
		found = matching(func(p *state.Pod) bool { return strings.HasPrefix(p.UID, name) })
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return nil, status.Errorf(codes.InvalidArgument, "%q fits several pods: %s", name, candidates(found))
	case len(pods) == 0:
		return nil, status.Errorf(codes.NotFound, "no pod %q: the ledger is empty", name)
	}
	if near := matching(func(p *state.Pod) bool { return strings.Contains(p.String(), name) }); len(near) > 0 {
		pods = near
	}
	return nil, status.Errorf(codes.NotFound, "no pod %q; the ledger has %s", name, candidates(pods))
}

func candidates(pods []*state.Pod) string {
	const most = 10
	var names []string
	for _, p := range pods[:min(len(pods), most)] {
		names = append(names, fmt.Sprintf("%s (%s)", p, p.UID))
	}
	if len(pods) > most {
		names = append(names, fmt.Sprintf("and %d more", len(pods)-most))
	}
	return strings.Join(names, ", ")
}
