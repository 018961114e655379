package main

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"text/tabwriter"
	"time"
)

// A row is pairs of samples. With no base it is one figure, which no machine's speed bears on.
type row struct {
	name, unit string
	// target is the most that the ratio or the figure should be, or negative if there is none.
	target         float64
	base, measured []float64
}

const noTarget = -1

func ratio(name, unit string, target float64) row { return row{name: name, unit: unit, target: target} }

func figure(name, unit string, target, value float64) row {
	return row{name: name, unit: unit, target: target, measured: []float64{value}}
}

// compare fills rows with so many pairs. A turn yields a sample for each row.
// Each side goes first in half of the pairs, and chance decides in which.
func compare(pairs int, turn func(measured bool) []float64, rows ...row) []row {
	for _, n := range rand.Perm(pairs) {
		for _, measured := range []bool{n%2 == 0, n%2 != 0} {
			for i, sample := range turn(measured) {
				if measured {
					rows[i].measured = append(rows[i].measured, sample)
				} else {
					rows[i].base = append(rows[i].base, sample)
				}
			}
		}
	}
	return rows
}

// timed returns milliseconds.
func timed(do func()) float64 {
	began := time.Now()
	do()
	return time.Since(began).Seconds() * 1000
}

// typical is the median time of so many turns.
func typical(turns int, do func()) float64 {
	samples := make([]float64, turns)
	for i := range samples {
		samples[i] = timed(do)
	}
	return median(samples)
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func mean(samples []float64) (sum float64) {
	for _, sample := range samples {
		sum += sample
	}
	return sum / float64(len(samples))
}

// interval returns the geometric mean of the pairs' ratios, and its 95% confidence interval.
func (r row) interval() (ratio, low, high float64) {
	var logs, squares []float64
	for i, base := range r.base {
		logs = append(logs, math.Log(r.measured[i]/base))
	}
	centre, freedom := mean(logs), float64(len(logs)-1)
	for _, l := range logs {
		squares = append(squares, (l-centre)*(l-centre))
	}
	// Student's t by its series, which is within 1% from three degrees of freedom on.
	t := 1.96 + (2.372+(2.823+(2.556+1.8/freedom)/freedom)/freedom)/freedom
	margin := t * math.Sqrt(mean(squares)/freedom)
	return math.Exp(centre), math.Exp(centre - margin), math.Exp(centre + margin)
}

func (r row) String() string {
	value, cells := r.measured[0], fmt.Sprintf("\t\t%.4g %s\t", r.measured[0], r.unit)
	if r.base != nil {
		var low, high float64
		value, low, high = r.interval()
		cells = fmt.Sprintf("%d\t%.4g %s\t%.4g %s\t%.3f (%.3f–%.3f)", len(r.base), median(r.base), r.unit, median(r.measured), r.unit, value, low, high)
	}
	verdict := fmt.Sprint(r.target, map[bool]string{true: " holds", false: " MISSED"}[value <= r.target])
	if r.target == noTarget {
		verdict = ""
	}
	return r.name + "\t" + cells + "\t" + verdict
}

func report(out io.Writer, rows []row) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tPAIRS\tBASE\tMEASURED\tRATIO (95% INTERVAL)\tAT MOST")
	for _, r := range rows {
		fmt.Fprintln(table, r)
	}
	return table.Flush()
}
