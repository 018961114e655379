package state

import (
	"strings"
	"testing"
	"time"
)

// Each story is a list of moments: a cut, or a call with whether it must pass.
func TestAfterCut(t *testing.T) {
	type moment struct {
		after time.Duration
		// what is "cut", "served", "passes", "fails", "made", or the new state of the container in call.Target.
		what string
		call Trace
	}
	const kubelet, s = "kubelet", time.Second
	start := Trace{Verb: StartContainer, Target: "main", Timeout: 2 * time.Minute}
	create := func(name string) Trace { return Trace{Verb: CreateContainer, Target: "box", Name: name} }
	attempt := func(n uint32) Trace {
		return Trace{Verb: CreateContainer, Target: "box", Name: "main", Attempt: n, Timeout: 2 * time.Minute}
	}
	stop := func(id string, grace time.Duration) Trace {
		return Trace{Verb: StopContainer, Target: id, Timeout: grace}
	}
	hook, stopBox, crash := Trace{Verb: Hook, Target: "main"}, Trace{Verb: StopSandbox, Target: "box"}, Trace{Verb: Serve}
	main, sidecar := Trace{Target: "main"}, Trace{Target: "sidecar"}
	earlier := func(t Trace) Trace { t.Caller = "an earlier kubelet"; return t }

	for name, story := range map[string][]moment{
		"a start that was cut": {
			{0, "created", main}, {0, "cut", start}, {s, "fails", create("main")}, {0, "passes", create("sidecar")}, {time.Minute, "fails", create("main")},
			{s, "exited", main}, {0, "fails", create("main")}, {10 * s, "passes", create("main")},
		},
		"a start whose kubelet has ended": {
			{0, "created", main}, {0, "served", earlier(start)}, {s, "fails", create("main")}, {s, "fails", create("main")}, {3 * time.Minute, "fails", create("main")},
		},
		"a creation that was cut": {
			{0, "cut", attempt(1)}, {s, "fails", attempt(2)}, {0, "passes", create("sidecar")},
			{s, "made", attempt(1)}, {0, "fails", attempt(1)}, {0, "passes", attempt(2)},
		},
		"a creation whose kubelet has ended": {{0, "served", earlier(attempt(1))}, {s, "fails", attempt(2)}, {3 * time.Minute, "fails", attempt(2)}},
		"a creation that came to nothing":    {{0, "cut", attempt(1)}, {s, "passes", attempt(1)}, {2 * time.Minute, "passes", attempt(2)}},
		"a start that came to nothing":       {{0, "created", main}, {0, "cut", start}, {2 * time.Minute, "passes", create("main")}},
		"a restart long after a start":       {{0, "cut", start}, {0, "exited", main}, {3 * time.Minute, "passes", create("main")}},
		"a stop that was cut": {
			{0, "cut", stop("main", time.Minute)}, {0, "passes", Trace{Verb: StopSandbox, Target: "other box"}},
			{time.Minute, "fails", stopBox}, {10 * s, "passes", hook}, {0, "passes", stop("main", time.Minute)}, {0, "passes", stopBox},
		},
		"a stop that was cut, and has ended": {{0, "cut", stop("main", s)}, {0, "exited", main}, {0, "exited", sidecar}, {s, "passes", stopBox}},
		"a hook that was cut": {
			{0, "cut", hook}, {time.Minute, "fails", hook}, {0, "fails", stop("main", time.Minute)}, {0, "passes", stop("sidecar", time.Minute)}, {0, "fails", stopBox},
			{10 * s, "passes", hook}, {0, "passes", stop("main", time.Minute)}, {0, "passes", stopBox},
		},
		"a hook that is served":        {{0, "served", hook}, {0, "passes", stop("main", s)}, {0, "passes", stopBox}},
		"a hook of an earlier kubelet": {{0, "cut", earlier(hook)}, {0, "passes", hook}, {0, "passes", stop("main", s)}},
		"a sidecar that has waited in vain": {
			{0, "cut", stop("main", time.Minute)}, {s, "exited", main}, {time.Minute, "fails", stop("sidecar", 2*s)}, {0, "fails", stopBox},
			{10 * s, "passes", stop("sidecar", 2*s)},
		},
		"two refusals do not feed each other": {
			{0, "cut", hook}, {0, "fails", stop("main", s)}, {0, "fails", stop("sidecar", s)}, {10 * s, "passes", stop("main", s)}, {0, "passes", stop("sidecar", s)},
		},
		"a crash that the kubelet's connection outlives": {
			{0, "cut", Trace{Verb: Serve, Kept: true}}, {0, "passes", stop("main", time.Minute)}, {0, "fails", stopBox},
		},
		"a crash, with calls that left no trace": {
			{0, "cut", crash}, {0, "passes", hook}, {0, "passes", create("main")}, {0, "fails", stop("main", time.Minute)},
			{5 * s, "passes", stop("sidecar", time.Minute)}, {time.Minute, "fails", stopBox}, {10 * s, "passes", stopBox},
			{0, "cut", crash}, {time.Minute, "fails", stopBox},
		},
	} {
		t.Run(name, func(t *testing.T) {
			containers := map[string]Status{
				"main": {SandboxID: "box", Name: "main", State: Running}, "sidecar": {SandboxID: "box", Name: "sidecar", State: Running},
				"other": {SandboxID: "other box", Name: "main", State: Running},
			}
			var traces []Trace
			now := time.Unix(1000, 0)
			for i, m := range story {
				now = now.Add(m.after + time.Millisecond)
				if m.call.Began = now; m.call.Caller == "" {
					m.call.Caller = kubelet
				}
				switch m.what {
				case "cut", "served":
					m.call.Cut = when(m.what == "cut", now)
					traces = append(traces, m.call)
				case "passes", "fails":
					why, once := AfterCut(m.call, traces, containers)
					if (why != "") != (m.what == "fails") {
						t.Fatalf("moment %d, %s %s: want that it %s, got %q", i, m.call.Verb, m.call.Target, m.what, why)
					}
					if m.call.Refused, m.call.Cut = true, now; once {
						traces = append(traces, m.call)
					}
				case "made":
					containers["new"] = Status{SandboxID: m.call.Target, Name: m.call.Name, Attempt: m.call.Attempt, State: Created}
				default:
					c := containers[m.call.Target]
					c.State = State(m.what)
					containers[m.call.Target] = c
				}
			}
		})
	}
}

func TestGraceLeft(t *testing.T) {
	const s = time.Second
	for _, c := range []struct{ grace, spent, want time.Duration }{{30 * s, 4900 * time.Millisecond, 26 * s}, {30 * s, time.Hour, 2 * s}, {0, s, 0}} {
		began := time.Unix(1000, 0)
		if got := (Trace{Timeout: c.grace, Began: began}).GraceLeft(began.Add(c.spent)); got != c.want {
			t.Errorf("%s of %s spent: want %s, got %s", c.spent, c.grace, c.want, got)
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
