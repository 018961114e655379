package driver

import (
	"context"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

// admitPoll is how soon a change in a call's admission is noticed.
const admitPoll = 50 * time.Millisecond

// await returns the pod, or nil, once the call's admission is as wanted or ctx has ended.
func (d *Driver) await(ctx context.Context, uid string, c state.Call, wanted func(state.Admission) bool) *state.Pod {
	for {
		if p := d.Ledger.Pod(uid); p == nil || wanted(p.Admit(c)) || !clock.Sleep(ctx, admitPoll) {
			return p
		}
	}
}

// carry returns a context for a start that outlives its caller.
func (d *Driver) carry(caller context.Context, uid string, c state.Call) (context.Context, func()) {
	deadline, bounded := caller.Deadline()
	if !bounded {
		deadline = time.Now().Add(state.CarryTime)
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(caller), deadline.Add(state.CarryTime))
	stop := context.AfterFunc(caller, func() {
		d.await(ctx, uid, c, func(a state.Admission) bool { return a.Cancel })
		cancel()
	})
	return ctx, func() { stop(); cancel() }
}

// hasLeft allows for a caller whose own timer is about to fire.
func hasLeft(caller context.Context) bool {
	deadline, bounded := caller.Deadline()
	return caller.Err() != nil || bounded && time.Until(deadline) < admitPoll
}

// LinkLog does the kubelet's half of a start that it did not see succeed. Log shippers look for this link.
func (d *Driver) LinkLog(p *state.Pod, id string) {
	r, _ := p.Record(id)
	pod := p.Summary()
	if _, err := os.Stat(r.LogPath); err != nil {
		return // the kubelet would make none either
	}
	if err := os.Symlink(r.LogPath, kubelet.LogLink(pod.Name, pod.Namespace, r.Name, id)); err != nil && !os.IsExist(err) {
		d.Report.Log.Warn("cannot link a container's log", zap.Stringer("pod", p), zap.Error(err))
	}
}
