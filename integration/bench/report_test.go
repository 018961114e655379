package main

import (
	"strings"
	"testing"
	"time"
)

func TestReportGivesRatiosOfMediansAndSaysWhatIsMissed(t *testing.T) {
	ms := func(values ...int) (samples []time.Duration) {
		for _, value := range values {
			samples = append(samples, time.Duration(value)*time.Millisecond)
		}
		return samples
	}
	var out strings.Builder
	err := report(&out, []result{{target{"Work", 1.4}, [ways][]time.Duration{ms(10, 10, 10), ms(11, 11, 11), ms(12, 90, 15)}}})
	want := "Work 3 10.0 / 10.0 11.0 / 11.0 15.0 / 90.0 1.10 (1.10–1.10) 1.50 (1.20–9.00) 1.40 MISSED"
	if got := strings.Join(strings.Fields(out.String()), " "); err != nil || !strings.Contains(got, want) {
		t.Errorf("want %q in %q, %v", want, got, err)
	}
}
