package state

import (
	"slices"
	"testing"
	"time"
)

func TestALookThatFailedDoesNotEndTheGrace(t *testing.T) {
	p, _ := Step(pruned(0, 1), Policy{}, Observation{NodeUID: "node", API: &Listing{Origin: FromAPI, Phase: PodFailed}}, Tick{}, epoch)
	policy, try := Policy{Grace: time.Minute}, Try{Task: taskOf(p), Holdings: holdings(nil)}
	if work := p.Next(policy, try, epoch); slices.Contains(work.Held, graceHold) {
		t.Errorf("with nothing left, the grace goes on: %+v", work)
	}
	try.Holdings, try.Failed = holdings([]string{"volumes=?"}), map[Action]string{TearDownVolumes: "permission denied"}
	if work := p.Next(policy, try, epoch); work.Release != "" || !slices.Contains(work.Held, graceHold) {
		t.Errorf("with the volumes unknown, the grace is over: %+v", work)
	}
}

func TestOnlyAPodOfASourceThatIsDownNeedsItsSpec(t *testing.T) {
	for name, c := range map[string]struct {
		origin Origin
		node   Observation
		want   bool
	}{"down": {FromAPI, Observation{}, true}, "synced": {FromAPI, Observation{NodeUID: "node"}, false}, "static": {"file", Observation{}, false}} {
		run := CallBegan{Call{Verb: RunSandbox, Pod: Identity{Origin: c.origin}}}
		if _, effects := Step(New("uid", epoch), Policy{}, c.node, run, epoch); effects.NeedsSpec != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
