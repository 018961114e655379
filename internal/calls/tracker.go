// Package calls keeps track of the CRI calls in flight, and of the latest that were slow or failed.
package calls

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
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

// Call is a call in flight. Its request is read only if someone asks, or it ends badly.
type Call struct {
	Method, Client string
	Request        cri.Raw
	Began          time.Time

	stuck bool // and reported so
}

// Own returns the proxy's own stop or removal of a record, which begins now.
func Own(client string, verb state.Verb, r state.Record) *Call {
	method := string(verb) + "Container"
	if r.Kind == state.Sandbox {
		method = string(verb) + "PodSandbox"
	}
	request, _ := proto.Marshal(&runtimeapi.RemoveContainerRequest{ContainerId: r.ID}) // all four have the id as field 1
	return &Call{Method: method, Client: client, Request: request, Began: time.Now()}
}

// Tracker is safe for concurrent use.
type Tracker struct {
	// Find returns the record with an id, and its pod or nil.
	Find func(kind state.Kind, id string) (*state.Pod, state.Record)

	mu       sync.Mutex
	inFlight map[*Call]struct{}
	recent   []trouble
}

type trouble struct {
	call *adminpb.Call
	told time.Time
}

// Begin takes in a call, which must not change until its End.
func (t *Tracker) Begin(c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inFlight == nil {
		t.inFlight = map[*Call]struct{}{}
	}
	t.inFlight[c] = struct{}{}
}

// End returns the call if it was slow or failed, unless the same was returned within a minute.
func (t *Tracker) End(c *Call, err error) (news *adminpb.Call) {
	t.mu.Lock()
	delete(t.inFlight, c)
	t.mu.Unlock()
	took, failure := time.Since(c.Began), status.Convert(err)
	// Clients ask for what may be gone, or not be offered, as a matter of course.
	failed := err != nil && failure.Code() != codes.Unimplemented && (failure.Code() != codes.NotFound || !strings.HasSuffix(c.Method, "Status"))
	if !failed && took < slowAfter {
		return nil
	}
	ended, grace := t.describe(c, took)
	if !failed && took-grace < slowAfter {
		return nil
	}
	ended.Code, ended.Stuck = failure.Code().String(), false
	if failed {
		message := cri.WithoutArguments(failure.Message())
		ended.Error = cmp.Or(strings.ToValidUTF8(message[:min(len(message), maxError)], ""), ended.GetCode())
	}
	return t.remember(ended)
}

func (t *Tracker) remember(ended *adminpb.Call) (news *adminpb.Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest := trouble{call: ended}
	t.recent = slices.DeleteFunc(t.recent, func(earlier trouble) bool {
		same := Subject(earlier.call) == Subject(ended) && earlier.call.GetUid() == ended.GetUid() && earlier.call.GetCode() == ended.GetCode()
		if same {
			ended.Count, latest.told = earlier.call.GetCount()+1, earlier.told
		}
		return same
	})
	if time.Since(latest.told) >= repeatEvery {
		latest.told, news = time.Now(), ended
	}
	t.recent = append(t.recent[max(0, len(t.recent)-maxRecent+1):], latest)
	return news
}

// InFlight returns those calls, oldest first.
func (t *Tracker) InFlight() (calls []*adminpb.Call) {
	for _, c := range t.olderThan(0) {
		described, _ := t.describe(c, time.Since(c.Began))
		calls = append(calls, described)
	}
	return calls
}

// NewlyStuck returns each stuck call once. Only one goroutine may call it.
func (t *Tracker) NewlyStuck() (stuck []*adminpb.Call) {
	for _, c := range t.olderThan(stuckAfter) {
		if described, _ := t.describe(c, time.Since(c.Began)); described.GetStuck() && !c.stuck {
			c.stuck, stuck = true, append(stuck, described)
		}
	}
	return stuck
}

func (t *Tracker) olderThan(age time.Duration) (calls []*Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.inFlight {
		if time.Since(c.Began) >= age {
			calls = append(calls, c)
		}
	}
	slices.SortFunc(calls, func(a, b *Call) int { return a.Began.Compare(b.Began) })
	return calls
}

// Recent returns the latest calls that were slow or failed, in the order in which they ended.
func (t *Tracker) Recent() (calls []*adminpb.Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.recent {
		calls = append(calls, proto.CloneOf(r.call))
	}
	return calls
}

// Subject is a call's method, with its container or image.
func Subject(c *adminpb.Call) string {
	if what := cmp.Or(c.GetContainer(), c.GetImage()); what != "" {
		return c.GetMethod() + " of " + what
	}
	return c.GetMethod()
}

// Round gives a duration the precision that a person wants.
func Round(d *durationpb.Duration) time.Duration {
	if d.AsDuration() < slowAfter {
		return d.AsDuration().Round(time.Millisecond)
	}
	return d.AsDuration().Round(time.Second)
}
