package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

// parts is how many stretches a run is cut into, to show how far a ratio spreads.
const parts = 3

// result holds each way's samples, in the order in which they were taken.
type result struct {
	target
	samples [ways][]time.Duration
}

// quantile is by nearest rank.
func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(q*float64(len(samples))))-1]
}

func ratio(of, to []time.Duration) float64 {
	return float64(quantile(of, 0.5)) / float64(quantile(to, 0.5))
}

// spread returns a way's ratio of medians, and its range over the stretches of the run.
func (r result) spread(w way) string {
	var ratios []float64
	for i, n := 0, len(r.samples[w]); i < parts; i++ {
		from, to := i*n/parts, (i+1)*n/parts
		ratios = append(ratios, ratio(r.samples[w][from:to], r.samples[direct][from:to]))
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", ratio(r.samples[w], r.samples[direct]), slices.Min(ratios), slices.Max(ratios))
}

func (r result) times(w way) string {
	ms := func(q float64) float64 { return float64(quantile(r.samples[w], q)) / float64(time.Millisecond) }
	digits := max(0, 2-int(math.Floor(math.Log10(ms(0.5)))))
	return fmt.Sprintf("%.*f / %.*f", digits, ms(0.5), digits, ms(0.99))
}

func report(out io.Writer, results []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tSAMPLES\tDIRECT\tBYTE RELAY\tCRI-LEDGER\tRELAY RATIO\tRATIO\tTARGET")
	for _, r := range results {
		verdict := "holds"
		if ratio(r.samples[proxied], r.samples[direct]) > r.ratio {
			verdict = "MISSED"
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\t%.2f %s\n", r.name, len(r.samples[direct]),
			r.times(direct), r.times(relayed), r.times(proxied), r.spread(relayed), r.spread(proxied), r.ratio, verdict)
	}
	fmt.Fprintln(table, "\nTimes are median / 99th percentile, in ms. Ratios are of medians, with their range over thirds of the run.")
	return table.Flush()
}
