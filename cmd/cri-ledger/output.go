package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

// Anyone who can make a pod chooses text that ends up in the ledger, so all of
// it leaves through this file, which lets no control character pass.

func outputFlag(cmd *cli.Command, format *string) {
	choiceFlag(cmd, format, "output,o", "print as `FORMAT`")
}

func isDocument(format string) bool { return format == "json" || format == "yaml" }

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

// escapeDocument escapes the control characters that JSON and YAML encoders
// leave in strings, such as DEL, the C1 set and direction overrides.
func escapeDocument(document []byte) []byte {
	out := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r == '\n' || r > 0xffff || unicode.IsPrint(r) {
			out = utf8.AppendRune(out, r)
		} else {
			out = fmt.Appendf(out, `\u%04x`, r)
		}
	}
	return out
}

// escaper passes whole documents through escapeDocument.
type escaper struct{ w io.Writer }

func (e escaper) Write(document []byte) (int, error) {
	if _, err := e.w.Write(escapeDocument(document)); err != nil {
		return 0, err
	}
	return len(document), nil
}

// writeDocument prints a message as JSON or YAML.
func writeDocument(w io.Writer, format string, message proto.Message) error {
	document, err := protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(message)
	if err != nil {
		return err
	}
	return writeJSONAs(w, format, document)
}

func writeJSONAs(w io.Writer, format string, document []byte) (err error) {
	if format == "yaml" {
		document, err = yaml.JSONToYAML(escapeDocument(document))
	} else {
		// protojson varies its white space on purpose.
		var indented bytes.Buffer
		err = json.Indent(&indented, document, "", "  ")
		document = append(indented.Bytes(), '\n')
	}
	if err != nil {
		return err
	}
	_, err = escaper{w}.Write(document)
	return err
}

// writeLine prints one line of text.
func writeLine(w io.Writer, format string, args ...any) error {
	_, err := fmt.Fprintln(w, printable(fmt.Sprintf(format, args...)))
	return err
}

// notice prints a line that is not the command's result.
func notice(stderr io.Writer, format string, args ...any) {
	_ = writeLine(stderr, "cri-ledger: "+format, args...)
}

// table aligns rows. Unlike a tabwriter it keeps its widths from one write to
// the next, so the rows that --watch adds stay under their headings.
type table struct {
	indent string
	widths []int
}

// maxWidth keeps one long cell from widening every row. The cell itself is not cut.
const maxWidth = 80

func (t *table) write(w io.Writer, rows ...[]string) error {
	for _, row := range rows {
		for i, cell := range row {
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], min(maxWidth, utf8.RuneCountInString(printable(cell))))
		}
	}
	var out bytes.Buffer
	for _, row := range rows {
		line := []byte(t.indent)
		for i, cell := range row {
			line = fmt.Appendf(line, "%-*s  ", t.widths[i], printable(cell))
		}
		out.Write(append(bytes.TrimRight(line, " "), '\n'))
	}
	_, err := out.WriteTo(w)
	return err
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
