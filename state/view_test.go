package state

import (
	"strings"
	"testing"
)

// A ledger that was kept in enforce mode has valves, which observe mode never makes.
func TestObserveModeNudgesNoKubeletThatWasRefusedEarlier(t *testing.T) {
	p := &player{t: t}
	for _, line := range []string{
		"pod api", "api Never main=main", "kubelet run 0", "kubelet start s1 main", "runtime exit c1 0", "relist", "runtime lose c1", "relist",
		"kubelet create s1 main", "kubelet create s1 main",
	} {
		words := strings.Fields(line)
		p.do(words[0], words[1:])
	}
	for _, observe := range []bool{false, true} {
		if nudge := p.pod.View(Policy{Observe: observe}, "kubelet", nil).Nudge; (nudge == "") != observe {
			t.Errorf("observe %t: the nudge is %q", observe, nudge)
		}
	}
}
