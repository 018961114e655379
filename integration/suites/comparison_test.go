package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const failed state = "failed"

func TestJudge(t *testing.T) {
	both := func(direct, proxied state) round {
		r := newRound()
		if direct != skipped {
			r.control["a"] = direct
		}
		if proxied != skipped {
			r.trial["a"] = proxied
		}
		return r
	}
	const regression = "passes only directly: a"
	for name, c := range map[string]struct {
		first, second round
		minimum       int
		suspect       bool
		want          string
	}{
		"passes both ways":          {first: both(passed, passed), minimum: 1},
		"fails both ways":           {first: both(failed, "timedout")},
		"too few pass":              {first: both(passed, passed), minimum: 2, want: "1 specs pass through the proxy, and at least 2 must"},
		"nothing ran":               {first: newRound(), minimum: 1, want: "0 specs pass through the proxy, and at least 1 must"},
		"fails twice when proxied":  {first: both(passed, failed), second: both(passed, failed), suspect: true, want: regression},
		"skips itself when proxied": {first: both(passed, skipped), second: both(passed, skipped), suspect: true, want: regression},
		"is not run again":          {first: both(passed, failed), second: both(skipped, skipped), suspect: true, want: regression},
		"flaky when proxied":        {first: both(passed, failed), second: both(passed, passed), suspect: true, minimum: 1},
		"flaky directly too":        {first: both(passed, failed), second: both(failed, failed), suspect: true},
		"passes only when proxied":  {first: both(failed, passed), minimum: 1},
	} {
		t.Run(name, func(t *testing.T) {
			if suspect := len(c.first.suspects()) > 0; suspect != c.suspect {
				t.Errorf("suspect is %t, want %t", suspect, c.suspect)
			}
			var got string
			if err := (comparison{proxySides, c.first, c.second}).judge(c.minimum); err != nil {
				got = err.Error()
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestPrintHidesNoFailure(t *testing.T) {
	var got strings.Builder
	comparison{
		sides:  proxySides,
		first:  round{results{"good": passed, "bad": failed, "flaky": passed}, results{"good": passed, "bad": failed, "flaky": failed}},
		second: round{results{"flaky": passed}, results{"flaky": passed}},
	}.print(&got)
	const want = `bad
    failed directly, failed through the proxy
flaky
    passed directly, failed through the proxy
    again: passed directly, passed through the proxy
first round: 2 of 3 passed directly, 1 of 3 through the proxy
in the end: 2 of 3 passed directly, 2 of 3 through the proxy
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}
