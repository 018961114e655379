package state

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestHistoryHasThingsWhenTheyHappened(t *testing.T) {
	p := &player{t: t}
	p.do("pod", []string{"api"})
	p.call("kubelet", "run", []string{"0"})
	p.call("kubelet", "start", []string{"s1", "main"})
	began := p.now
	p.now = began.Add(time.Hour)
	for i := range 2 * maxHistory {
		p.step(TroubledCall{Failed: true, Subject: fmt.Sprint("Call", i%2), Outcome: fmt.Sprint("error ", i)})
	}
	p.exit("c1", 7)
	p.has("c1").FinishedAt = began.Add(time.Minute).UnixNano()
	p.relist()

	var got []string
	for _, e := range p.pod.Summary().History[3:] {
		got = append(got, fmt.Sprint(e.Time.Sub(began).Round(time.Second), " ", e.Kind, ": ", e.Detail))
	}
	if diff := cmp.Diff([]string{
		"1m0s exited: container main (c1) with code 7",
		"1m0s phase: Stopped: no container runs (runtime)",
		"1h0m0s failed call: Call0: error 62",
		"1h0m0s failed call: Call1: error 63",
	}, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}
