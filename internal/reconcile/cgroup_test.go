package reconcile

import (
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/state"
)

func TestACgroupIsSharedWithAnActivePodInItOrBelowIt(t *testing.T) {
	podIn := func(cgroup string, then ...state.Input) []*state.Pod {
		p := state.New("other", time.Now())
		for _, in := range append([]state.Input{state.CallBegan{Call: state.Call{Verb: state.RunSandbox, Cgroup: cgroup}}, state.CallEnded{}}, then...) {
			p, _ = state.Step(p, state.Policy{}, state.Observation{}, in, time.Now())
		}
		return []*state.Pod{p}
	}
	for name, c := range map[string]struct {
		pods []*state.Pod
		want string
	}{
		"in it":      {podIn("/kubepods/podA"), "other"},
		"below it":   {podIn("/kubepods/podA/inner"), "other"},
		"beside it":  {podIn("/kubepods/podAB"), ""},
		"not active": {podIn("/kubepods/podA", state.Seal{}), ""},
	} {
		if got := activeIn("/kubepods/podA", c.pods); got != c.want {
			t.Errorf("%s: want %q, got %q", name, c.want, got)
		}
	}
}
