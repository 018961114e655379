// Package output prints the tables and documents of cri-ledger and kubectl-ledger.
//
// Anyone who can make a pod chooses text that ends up in the ledger, so all of
// it leaves through this package, which lets no control character pass.
package output

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
)

// printable returns s as one line, with Go's escapes for what is not plain text.
func printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// WriteLine prints one line of text.
func WriteLine(w io.Writer, format string, args ...any) error {
	_, err := fmt.Fprintln(w, printable(fmt.Sprintf(format, args...)))
	return err
}

// Notice prints a line that is not the command's result.
func Notice(stderr io.Writer, format string, args ...any) {
	_ = WriteLine(stderr, "cri-ledger: "+format, args...)
}

// Count gives a number with its noun.
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
