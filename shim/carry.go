package shim

import (
	"context"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// carryPoll is how soon a carried start is cancelled once it is not wanted, and a call that waits for one goes on.
	carryPoll = 50 * time.Millisecond
	// carriedWait bounds that wait, during which the kubelet cannot act on the pod's deletion.
	carriedWait = 5 * time.Second
)

// carry returns a context for a start that outlives its caller, for as long as the container is wanted.
func (s *Server) carry(caller context.Context, uid, id string) (context.Context, func()) {
	deadline, bounded := caller.Deadline()
	if !bounded {
		deadline = time.Now().Add(state.CarryTime)
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(caller), deadline.Add(state.CarryTime))
	stop := context.AfterFunc(caller, func() {
		defer cancel()
		for p := s.ledger.Pod(uid); p != nil && p.StillWants(id) && sleep(ctx, carryPoll); {
			p = s.ledger.Pod(uid)
		}
	})
	return ctx, func() { stop(); cancel() }
}

// hasLeft allows for a caller whose own timer is about to fire.
func hasLeft(caller context.Context) bool {
	deadline, bounded := caller.Deadline()
	return caller.Err() != nil || bounded && time.Until(deadline) < carryPoll
}

// awaitCarried keeps a pod's containers in their order, as the start's own caller would have.
func (s *Server) awaitCarried(ctx context.Context, p *state.Pod, name string) *state.Pod {
	for waited := time.Duration(0); p != nil && p.IsCarrying(name) && waited < carriedWait && sleep(ctx, carryPoll); waited += carryPoll {
		p = s.ledger.Pod(p.UID())
	}
	return p
}

// linkLog does the kubelet's half of a start that it did not see succeed. Log shippers look for this link.
func (s *Server) linkLog(p *state.Pod, id string) {
	r, _ := p.Record(id)
	pod := p.Summary()
	if _, err := os.Stat(r.LogPath); err != nil {
		return // the kubelet would make none either
	}
	if err := os.Symlink(r.LogPath, kubelet.LogLink(pod.Name, pod.Namespace, r.Name, id)); err != nil && !os.IsExist(err) {
		s.log.Warn("cannot link a container's log", zap.Stringer("pod", p), zap.Error(err))
	}
}
