package calls

import (
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/cri-ledger/cri-ledger/internal/inflight"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// anyMethod is among the failing ones while the runtime is out of reach, as any success shows that it is back.
const anyMethod = "*"

// succeeded ends the runs of failures that the call shows to be over.
func (m *Monitor) succeeded(c *inflight.Call) {
	if failing := m.failing.Load(); failing == nil || !slices.Contains(*failing, c.Method) && !slices.Contains(*failing, anyMethod) {
		return
	}
	success, _ := m.describe(c, 0)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle(success)
}

// settle ends the runs of failures that a success has ended, or with none, those of pods of which nothing is left. It needs the lock.
func (m *Monitor) settle(success *adminpb.Call) {
	var failing []string
	for _, r := range m.recent {
		switch unreachable := r.call.GetCode() == codes.Unavailable.String(); {
		case r.call.GetFailing() == 0:
		case success != nil && (unreachable || isAlike(r.call, success)), success == nil && r.tracked && m.isOver(r.call.GetUid()):
			r.call.Failing = 0
		case unreachable:
			failing = append(failing, anyMethod)
		default:
			failing = append(failing, r.call.GetMethod())
		}
	}
	m.failing.Store(&failing)
}

func (m *Monitor) isOver(uid string) bool {
	p := m.Pod(uid)
	return p == nil || p.Summary().Gone && p.Summary().Reclaimed
}
