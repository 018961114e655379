package output

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Answers yields the reply of each node with its name, as often as it is asked. With no name, a table has no column for it.
type Answers[T any] = iter.Seq2[string, T]

// Local is the answer of the node on which the command runs.
func Local[T any](reply T) Answers[T] { return maps.All(map[string]T{"": reply}) }

// Table aligns rows. Unlike a tabwriter it keeps its widths from one write to
// the next, so the rows that --watch adds stay under their headings.
type Table struct {
	Indent string
	widths []int
}

// maxWidth keeps one long cell from widening every row. The cell itself is not cut.
const maxWidth = 80

// Write prints rows.
func (t *Table) Write(w io.Writer, rows ...[]string) error { return t.stream(w, slices.Values(rows)) }

// stream goes through the rows twice, and keeps none: a fleet's may be many.
func (t *Table) stream(w io.Writer, rows iter.Seq[[]string]) error {
	for row := range rows {
		for i, cell := range row {
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], min(maxWidth, utf8.RuneCountInString(printable(cell))))
		}
	}
	out := bufio.NewWriter(w)
	for row := range rows {
		line := []byte(t.Indent)
		for i, cell := range row {
			line = fmt.Appendf(line, "%-*s  ", t.widths[i], printable(cell))
		}
		if _, err := out.Write(append(bytes.TrimRight(line, " "), '\n')); err != nil {
			return err
		}
	}
	return out.Flush()
}

// rowsOf yields a row for each item of each answer, and the headings before the first.
func rowsOf[T, Item any](answers Answers[T], items func(T) []Item, headings []string, row func(Item) []string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		first := true
		for node, reply := range answers {
			for _, item := range items(reply) {
				if first && !yield(onNode(node, "NODE", headings)) || !yield(onNode(node, node, row(item))) {
					return
				}
				first = false
			}
		}
	}
}

// onNode puts a cell before a row, if the node has a name.
func onNode(node, cell string, row []string) []string {
	if node == "" {
		return row
	}
	return append([]string{cell}, row...)
}

// cell keeps an empty value from shifting the columns for awk.
func cell(values ...string) string {
	if joined := strings.Join(values, "; "); joined != "" {
		return joined
	}
	return "-"
}

// short abbreviates an id as crictl does.
func short(id string, wide bool) string {
	if wide {
		return id
	}
	return fmt.Sprintf("%.13s", id)
}
