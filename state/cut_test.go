package state

import (
	"strings"
	"testing"
	"time"
)

func TestWhatFollowsALoss(t *testing.T) {
	lost := time.Unix(1000, 0)
	hook, stop := Trace{Verb: Hook, Caller: "kubelet", Target: "a", Lost: lost}, Trace{Verb: StopContainer, Caller: "kubelet", Target: "a", Lost: lost}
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
		"the same stop again":                {stop, call(StopContainer, "a", 0), false},
		"a creation":                         {stop, call(CreateContainer, "", 0), false},
		"a sandbox's stop":                   {stop, call(StopSandbox, "s", time.Minute), true},
		"one much later":                     {stop, call(StopSandbox, "s", time.Hour), false},
		"another kubelet's":                  {stop, Trace{Verb: StopSandbox, Caller: "next", Began: lost}, false},
		"one after calls that nobody read":   {Trace{Verb: Serve, Lost: lost}, call(StopSandbox, "s", 0), true},
	} {
		if c.call.Follows(c.loss) != c.want {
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
