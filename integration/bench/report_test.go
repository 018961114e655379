package main

import (
	"strings"
	"testing"
)

func TestReportGivesIntervalsAndSaysWhatIsMissed(t *testing.T) {
	var out strings.Builder
	err := report(&out, []row{
		{"Work", "ms", 1.4, []float64{10, 20, 10, 20, 10}, []float64{10, 40, 20, 20, 20}},
		figure("Memory", "MB", 60, 41),
	})
	// The logarithms are 0, 0 and three times ln 2, and Student's t for four degrees of freedom is 2.776.
	want := "Work 5 10 ms 20 ms 1.516 (0.946–2.429) 1.4 MISSED Memory 41 MB 60 holds"
	if got := strings.Join(strings.Fields(out.String()), " "); err != nil || !strings.Contains(got, want) {
		t.Errorf("want %q in %q, %v", want, got, err)
	}
}

func TestEachSideGoesFirstInHalfOfThePairs(t *testing.T) {
	turns := 0.0
	r := compare(10, func(bool) []float64 { turns++; return []float64{turns} }, row{})[0]
	first := 0
	for i := range r.base {
		if r.base[i] == r.measured[i]-1 {
			first++
		} else if r.base[i] != r.measured[i]+1 {
			t.Errorf("pair %d is of turns %v and %v", i, r.base[i], r.measured[i])
		}
	}
	if first != 5 {
		t.Errorf("the base went first %d times", first)
	}
}
