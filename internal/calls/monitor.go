// Package calls tells the operator of the CRI calls in flight, and of the latest that were slow or failed.
package calls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// A call is slow, and later stuck, this long after its grace period, if it has one.
	slowAfter  = 10 * time.Second
	stuckAfter = 30 * time.Second
	// repeatEvery is how often the same trouble is news again.
	repeatEvery = time.Minute

	maxRecent = 100
	maxError  = 2 << 10
)

// Monitor is safe for concurrent use.
type Monitor struct {
	Table *inflight.Table
	// Find returns the record with an id, and its pod or nil.
	Find func(kind state.Kind, id string) (*state.Pod, state.Record)
	Pod  func(uid string) *state.Pod
	Step func(uid string, in state.Input) (*state.Pod, state.Effects)
	Log  *zap.Logger

	mu     sync.Mutex
	recent []trouble
	// failing has the methods that the calls of recent are failing with, so that no other success need look there.
	failing atomic.Pointer[[]string]
}

type trouble struct {
	call *adminpb.Call
	told time.Time
	// tracked means that the ledger had the call's pod.
	tracked bool
}

// Ended logs a call that was slow or failed, and adds it to its pod's history.
func (m *Monitor) Ended(call *inflight.Call, err error) {
	c := m.news(call, err)
	if c == nil || errors.As(err, new(cri.RefusedError)) { // that is a decision, with a line of its own
		return
	}
	trouble := state.TroubledCall{Subject: Subject(c), Outcome: fmt.Sprint("took ", output.Round(c.GetDuration()))}
	if trouble.Failed = c.GetError() != ""; trouble.Failed {
		trouble.Outcome = c.GetError()
		m.Log.Warn("failed call", logFields(c)...)
	} else {
		m.Log.Info("slow call", logFields(c)...)
	}
	m.Step(c.GetUid(), trouble)
}

// news returns an ended call if it was slow or failed, unless the same was returned within a minute.
func (m *Monitor) news(c *inflight.Call, err error) *adminpb.Call {
	took, failure := time.Since(c.Began), status.Convert(err)
	// Clients ask for what may be gone, or not be offered, as a matter of course.
	failed := err != nil && failure.Code() != codes.Unimplemented && (failure.Code() != codes.NotFound || !strings.HasSuffix(c.Method, "Status"))
	if !failed {
		m.succeeded(c)
	}
	if !failed && took < slowAfter || !isBounded(c) {
		return nil
	}
	ended, grace := m.describe(c, took)
	if !failed && took-grace < slowAfter {
		return nil
	}
	ended.Code, ended.Stuck = failure.Code().String(), false
	if failed {
		ended.Failing = 1
		message := cri.WithoutArguments(failure.Message())
		ended.Error = cmp.Or(strings.ToValidUTF8(message[:min(len(message), maxError)], ""), ended.GetCode())
	}
	return m.remember(ended)
}

// isBounded is false for the one call that is not meant to end.
func isBounded(c *inflight.Call) bool { return c.Method != "GetContainerEvents" }

func (m *Monitor) remember(ended *adminpb.Call) (news *adminpb.Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	latest := trouble{call: ended, tracked: m.Pod(ended.GetUid()) != nil}
	m.recent = slices.DeleteFunc(m.recent, func(earlier trouble) bool {
		same := isAlike(earlier.call, ended) && earlier.call.GetCode() == ended.GetCode()
		if same {
			ended.Count, latest.told = earlier.call.GetCount()+1, earlier.told
			ended.Failing += earlier.call.GetFailing()
		}
		return same
	})
	if time.Since(latest.told) >= repeatEvery {
		latest.told, news = time.Now(), proto.CloneOf(ended)
	}
	m.recent = append(m.recent[max(0, len(m.recent)-maxRecent+1):], latest)
	m.settle(nil)
	return news
}

func isAlike(a, b *adminpb.Call) bool { return Subject(a) == Subject(b) && a.GetUid() == b.GetUid() }

// InFlight returns those calls, oldest first.
func (m *Monitor) InFlight() (calls []*adminpb.Call) {
	for _, c := range m.Table.Calls(isBounded) {
		described, _ := m.describe(c, time.Since(c.Began))
		if c.Detached.Load() {
			described.Caller = "cri-ledger"
		}
		calls = append(calls, described)
	}
	return calls
}

// Recent returns the latest calls that were slow or failed, in the order in which they ended.
func (m *Monitor) Recent() (calls []*adminpb.Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle(nil)
	for _, r := range m.recent {
		calls = append(calls, proto.CloneOf(r.call))
	}
	return calls
}

// Run logs each call as it becomes stuck, until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for clock.Sleep(ctx, time.Second) {
		m.logStuck()
	}
}

func (m *Monitor) logStuck() {
	for _, c := range m.Table.Calls(func(c *inflight.Call) bool { return isBounded(c) && time.Since(c.Began) >= stuckAfter }) {
		if described, _ := m.describe(c, time.Since(c.Began)); described.GetStuck() && !c.Stuck.Swap(true) {
			m.Log.Warn("stuck call", logFields(described)...)
		}
	}
}

func logFields(c *adminpb.Call) []zap.Field {
	fields := []zap.Field{zap.String("call", Subject(c)), zap.String("caller", c.GetCaller()), zap.Duration("duration", output.Round(c.GetDuration()))}
	if c.GetUid() != "" {
		fields = append(fields, zap.String("pod", c.GetNamespace()+"/"+c.GetName()), zap.String("uid", c.GetUid()))
	}
	if c.GetError() != "" {
		fields = append(fields, zap.String("error", c.GetError()), zap.Int32("count", c.GetCount()))
	}
	return fields
}
