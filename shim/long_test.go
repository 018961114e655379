package shim

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

var postStartHook = state.HookCommand{Container: "main", Command: state.DigestOf([]string{"post-start"})}

func podThatPulls() simPod {
	pod := podWith(state.Never, "main")
	pod.spec.Images, pod.spec.PostStartCommands = map[string]string{"main": "image"}, []state.HookCommand{postStartHook}
	pod.spec.Grace = time.Minute
	return pod
}

// stalledCall is one that the runtime does not answer for two hours.
type stalledCall struct {
	err                      error
	callerWaited, runtimeHad time.Duration
}

func (s *scene) stall(ctx context.Context, long state.LongCall) *stalledCall {
	c, began, flight, proxy := new(stalledCall), time.Now(), new(inflight.Call), s.proxy
	long.UID, long.Caller = s.pod.uid, s.theKubelet()
	s.act(func() {
		var err error
		s.unlocked(func() {
			proxy.calls.Table.Begin(flight)
			defer flight.End()
			_, err = proxy.driver.Begin(ctx, long, flight, func(ctx context.Context) (cri.Raw, error) {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.sleep(ctx, 2*time.Hour)
				c.runtimeHad = time.Since(began).Round(time.Minute)
				return nil, ctx.Err()
			})
		})
		c.err, c.callerWaited = err, time.Since(began)
	})
	s.pass(time.Millisecond)
	return c
}

func (s *scene) deleteWith(grace time.Duration) {
	listing := *s.pod.listing
	listing.Deletion = state.Deletion{Since: time.Now(), Deadline: time.Now().Add(grace)}
	s.pod.listing = &listing
	s.sourceChanged()
}

func TestPullsGoOnWithinBounds(t *testing.T) {
	playScene(t, podThatPulls(), func(s *scene) {
		s.begin()
		var pulls []*stalledCall
		for _, image := range []string{"a", "a", "b", "c", "d", "e", "f"} {
			pulls = append(pulls, s.stall(s.ctx, state.LongCall{Image: image}))
		}
		s.deleteWith(time.Hour)
		s.pass(time.Second)
		queued := s.stall(s.ctx, state.LongCall{Image: "g"})
		s.pass(time.Hour)

		var had []time.Duration
		for _, c := range append(pulls, queued) {
			s.expectRefused("the kubelet's call", c.err)
			s.expect("it ended at once", true, c.callerWaited < time.Second)
			had = append(had, c.runtimeHad)
		}
		s.expect("how long the runtime had each", "[30m0s 0s 30m0s 30m0s 30m0s 30m0s 0s 0s]", fmt.Sprint(had))
		s.expect("a queue empties within the kubelet's rate of pulls", true, queued.callerWaited >= time.Second/5)
		s.expect("calls that are left", 0, len(s.proxy.calls.InFlight()))
	})
}

func TestAHookThatIsGivenUpIsNotKilled(t *testing.T) {
	playScene(t, podThatPulls(), func(s *scene) {
		s.begin("main")
		hook := s.stall(s.ctx, state.LongCall{HookCommand: postStartHook})
		s.deleteWith(time.Minute)
		s.pass(3 * time.Hour)
		s.expectRefused("the kubelet's call", hook.err)
		s.expect("how long that took", time.Minute, hook.callerWaited.Round(time.Second))
		s.expect("how long the hook ran", 2*time.Hour, hook.runtimeHad)
	})
}

func TestAPullEndsWithItsCaller(t *testing.T) {
	playScene(t, podThatPulls(), func(s *scene) {
		s.begin()
		ctx, leave := context.WithCancel(s.ctx)
		pull := s.stall(ctx, state.LongCall{Image: "image"})
		s.pass(time.Minute)
		leave()
		s.pass(time.Minute)
		s.expect("how long the runtime had it", time.Minute, pull.runtimeHad)
	})
}

func TestAPullThatGoesOnEndsWithItsKubeletOrWithALaterPull(t *testing.T) {
	for name, end := range map[string]func(*scene){
		"the kubelet is killed": func(s *scene) { s.replaceKubelet(false) },
		"another pod has pulled the tag": func(s *scene) {
			s.unlocked(func() {
				later := state.LongCall{UID: "other", Image: "library/image:latest"}
				_, _ = s.proxy.driver.Begin(s.ctx, later, new(inflight.Call), func(context.Context) (cri.Raw, error) { return nil, nil })
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			playScene(t, podThatPulls(), func(s *scene) {
				s.begin()
				pull := s.stall(s.ctx, state.LongCall{Image: "image"})
				s.deleteWith(time.Hour)
				s.pass(5 * time.Minute)
				end(s)
				s.pass(time.Minute)
				s.expect("how long the runtime had it", 5*time.Minute, pull.runtimeHad)
			})
		})
	}
}
