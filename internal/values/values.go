// Package values reads the values that settings and flags share, and says what is wrong with a bad one.
package values

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xrash/smetrics"
)

// OneOf returns a parser that takes one of choices, in any case.
func OneOf(choices ...string) func(string) (string, error) {
	return func(value string) (string, error) {
		if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(value, choice) }); i >= 0 {
			return choices[i], nil
		}
		return "", fmt.Errorf("%q is not one of %s", value, strings.Join(choices, ", "))
	}
}

// Duration parses a duration that is not negative.
func Duration(value string) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration: give a number and a unit (ms, s, m or h), such as 90s or 48h", value)
	}
	if d < 0 {
		return 0, fmt.Errorf("%q is negative", value)
	}
	return d, nil
}

// Hint continues an error with the one of names that word is near to, if any. format ends the sentence.
func Hint(word string, names []string, format string) string {
	word = strings.ToLower(word)
	// Edits are counted against length, or a short name would be near everything.
	distance := func(name string) float64 {
		edits := float64(smetrics.WagnerFischer(word, name, 1, 1, 2)) / float64(len(word)+len(name))
		if parts := strings.Split(name, "-"); !slices.ContainsFunc(strings.Split(word, "-"), func(w string) bool { return !slices.Contains(parts, w) }) {
			return edits / 4 // it is the name with words left out
		}
		return edits
	}
	nearest := slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(nearest) > 0.3 {
		return ""
	}
	return fmt.Sprintf("; the nearest "+format, nearest)
}
