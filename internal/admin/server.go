// Package admin serves the admin API from a ledger, live or read from its file.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/store"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// Daemon is the running proxy.
type Daemon interface {
	// Order takes a pod through the operator's order. It returns nil if the pod has no record any more.
	Order(context.Context, *state.Pod, state.Input) (*state.Pod, *state.Refusal)
	Status() *adminpb.StatusResponse
	Calls() *adminpb.ListCallsResponse
	Reload(ctx context.Context, environment []string) error
}

// Reader answers the calls that only look at a ledger.
type Reader struct {
	adminpb.UnimplementedAdminServer

	ledger   *store.Ledger
	stateDir string
	// kubeletRoot is empty for a ledger that was read from its file.
	kubeletRoot string
}

// Server implements adminpb.AdminServer.
type Server struct {
	Reader

	daemon Daemon
}

// New serves a running proxy's ledger. That is nil if the proxy only forwards.
func New(ledger *store.Ledger, stateDir, kubeletRoot string, daemon Daemon) *Server {
	return &Server{Reader{ledger: ledger, stateDir: stateDir, kubeletRoot: kubeletRoot}, daemon}
}

var errNoLedger = status.Error(codes.Unavailable, "cri-ledger only forwards, and has no ledger open")

// ReadFile reads the ledger in stateDir as it is on disk. If the file is damaged
// but has good pods, it returns a Reader of those along with the error.
func ReadFile(stateDir string) (*Reader, error) {
	ledger, err := store.Read(stateDir)
	if err != nil && len(ledger.Pods()) == 0 {
		return nil, err
	}
	return &Reader{ledger: ledger, stateDir: stateDir}, err
}

// ListPods returns every pod.
func (r *Reader) ListPods(_ context.Context, req *adminpb.ListPodsRequest) (*adminpb.ListPodsResponse, error) {
	if r.ledger == nil {
		return nil, errNoLedger
	}
	pods, err := r.pods(req)
	return &adminpb.ListPodsResponse{Pods: pods}, err
}

// InspectPod returns one pod in full.
func (r *Reader) InspectPod(_ context.Context, req *adminpb.InspectPodRequest) (*adminpb.InspectPodResponse, error) {
	p, err := r.find(req.GetPod())
	if err != nil {
		return nil, err
	}
	return r.detail(p), nil
}

// ForgetPod drops a pod's evidence.
func (s *Server) ForgetPod(ctx context.Context, req *adminpb.ForgetPodRequest) (*adminpb.ForgetPodResponse, error) {
	before, _, err := s.order(ctx, req.GetPod(), state.Forget{Force: req.GetForce()})
	if err != nil {
		return nil, err
	}
	return &adminpb.ForgetPodResponse{Pod: s.summary(before)}, nil
}

// SealPod makes a pod terminal.
func (s *Server) SealPod(ctx context.Context, req *adminpb.SealPodRequest) (*adminpb.SealPodResponse, error) {
	before, after, err := s.order(ctx, req.GetPod(), state.Seal{Force: req.GetForce()})
	if err != nil {
		return nil, err
	}
	return &adminpb.SealPodResponse{Pod: s.summary(after), AlreadySealed: before.Summary().Sealed}, nil
}

// Status tells how the proxy is.
func (s *Server) Status(context.Context, *adminpb.StatusRequest) (*adminpb.StatusResponse, error) {
	return s.daemon.Status(), nil
}

// ListCalls tells what the runtime is being asked.
func (s *Server) ListCalls(context.Context, *adminpb.ListCallsRequest) (*adminpb.ListCallsResponse, error) {
	return s.daemon.Calls(), nil
}

// Reload hands over to a new process.
func (s *Server) Reload(ctx context.Context, req *adminpb.ReloadRequest) (*adminpb.ReloadResponse, error) {
	if err := s.daemon.Reload(ctx, req.GetEnvironment()); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &adminpb.ReloadResponse{}, nil
}

func (s *Server) order(ctx context.Context, name string, order state.Input) (before, after *state.Pod, err error) {
	if before, err = s.find(name); err != nil {
		return nil, nil, err
	}
	after, refusal := s.daemon.Order(ctx, before, order)
	if after == nil {
		err = expired(before.String())
	} else if refusal != nil {
		err = status.Error(codes.FailedPrecondition, refusal.Message)
	}
	return before, after, err
}

func expired(pod string) error {
	return status.Errorf(codes.NotFound, "the record of pod %s has just expired", pod)
}

// pods returns the pods that the operator has not had forgotten, in order.
func (r *Reader) pods(req *adminpb.ListPodsRequest) (pods []*adminpb.Pod, err error) {
	all := slices.Values(r.ledger.Pods())
	if !req.GetOnlyStuck() && !req.GetWithoutArchive() {
		if all, err = r.ledger.All(); err != nil {
			return nil, err
		}
	}
	for p := range all {
		s := p.Summary()
		if s.Forgotten || req.GetSince() != nil && isOlder(s, req.GetSince().AsTime()) {
			continue
		}
		if pod := r.summary(p); !req.GetOnlyStuck() || len(pod.GetStuck()) > 0 {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *adminpb.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Uid, b.Uid))
	})
	return pods, nil
}

// isOlder reports whether a pod is over, and nothing has befallen it since a time.
func isOlder(pod state.Summary, since time.Time) bool {
	return !pod.Active && !slices.ContainsFunc(pod.History, func(e state.Event) bool { return !e.Time.Before(since) })
}

// find resolves a UID, then a name, then a prefix of a UID.
func (r *Reader) find(name string) (*state.Pod, error) {
	if r.ledger == nil {
		return nil, errNoLedger
	}
	if name == "" {
		return nil, status.Error(codes.InvalidArgument, "no pod named: give a UID, NAMESPACE/NAME or NAME")
	}
	if p := r.ledger.Lookup(name); p != nil && p.Summary().Forgotten {
		return nil, status.Errorf(codes.FailedPrecondition, "pod %s was forgotten, and has not run since", p)
	} else if p != nil {
		return p, nil
	}
	pods, err := r.pods(nil)
	if err != nil {
		return nil, err
	}
	matching := func(match func(*adminpb.Pod) bool) []*adminpb.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(p *adminpb.Pod) bool { return !match(p) })
	}
	found := matching(func(p *adminpb.Pod) bool { return p.Name == name || fullName(p) == name })
	if len(found) == 0 {
		found = matching(func(p *adminpb.Pod) bool { return strings.HasPrefix(p.Uid, name) })
	}
	switch {
	case len(found) == 1:
		if p := r.ledger.Lookup(found[0].Uid); p != nil {
			return p, nil
		}
		return nil, expired(name)
	case len(found) > 1:
		return nil, status.Errorf(codes.InvalidArgument, "%q fits several pods: %s", name, candidates(found))
	case len(pods) == 0:
		return nil, status.Errorf(codes.NotFound, "no pod %q: the ledger is empty", name)
	}
	if near := matching(func(p *adminpb.Pod) bool { return strings.Contains(fullName(p), name) }); len(near) > 0 {
		pods = near
	}
	return nil, status.Errorf(codes.NotFound, "no pod %q; the ledger has %s", name, candidates(pods))
}

func fullName(p *adminpb.Pod) string {
	if p.Name == "" {
		return p.Uid
	}
	return p.Namespace + "/" + p.Name
}

func candidates(pods []*adminpb.Pod) string {
	const most = 10
	var names []string
	for _, p := range pods[:min(len(pods), most)] {
		names = append(names, fmt.Sprintf("%s (%s)", fullName(p), p.Uid))
	}
	if len(pods) > most {
		names = append(names, fmt.Sprintf("and %d more", len(pods)-most))
	}
	return strings.Join(names, ", ")
}
