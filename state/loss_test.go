package state

import (
	"strings"
	"testing"
	"time"
)

func TestWhatFollowsALoss(t *testing.T) {
	lost := time.Unix(1000, 0)
	hook, gap := Trace{Verb: Hook, Caller: "kubelet", Target: "a", Lost: lost}, Trace{Verb: Serve, Lost: lost}
	call := func(verb Verb, target string, after time.Duration) Trace {
		return Trace{Verb: verb, Caller: "kubelet", Target: target, Began: lost.Add(after)}
	}
	for name, c := range map[string]struct {
		loss, call Trace
		want       bool
	}{
		"the stop after a hook":              {hook, call(StopContainer, "a", 0), true},
		"the preStop hook after a postStart": {hook, call(Hook, "a", 0), true},
		"another container's stop":           {hook, call(StopContainer, "b", 0), false},
		"the kubelet's next try":             {hook, call(StopContainer, "a", 10*time.Second), false},
		"another kubelet's":                  {hook, Trace{Verb: StopContainer, Caller: "next", Target: "a", Began: lost}, false},
		"a stop after a gap":                 {gap, call(StopContainer, "a", 0), false},
		"a creation":                         {gap, call(CreateContainer, "", 0), false},
		"a sandbox's stop":                   {gap, call(StopSandbox, "s", time.Minute), true},
		"one much later":                     {gap, call(StopSandbox, "s", time.Hour), false},
	} {
		if c.call.follows(c.loss) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestCrashLoop(t *testing.T) {
	now := time.Unix(1000, 0)
	for story, want := range map[string]bool{"sssss": true, "ssss": false, "ossss": false, "hssss": false} {
		var crashed []Trace
		for letter := range strings.SplitSeq(story, "") {
			crashed = append(crashed, map[string]Trace{
				"s": {Verb: Serve, Began: now.Add(-time.Second)}, "o": {Verb: Serve, Began: now.Add(-time.Minute)}, "h": {Verb: Hook, Began: now},
			}[letter])
		}
		if CrashLoop(crashed, now) != want {
			t.Errorf("%s (a short life, an old one, a hook): want %t", story, want)
		}
	}
}
