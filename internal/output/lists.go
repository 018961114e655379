package output

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
)

// List is a field of a document that is too long to hold in memory. Each item is JSON.
type List struct {
	Key   string
	Items iter.Seq[[]byte]
}

// ListOf returns the items of all answers, each with the field node.
func ListOf[T, Item any](key string, answers Answers[T], items func(T) []Item) List {
	return List{key, func(yield func([]byte) bool) {
		for node, reply := range answers {
			for _, item := range items(reply) {
				if !yield(WithNode(node, item)) {
					return
				}
			}
		}
	}}
}

// WithNode returns the JSON of a message or a struct, with the field node first.
func WithNode(node string, object any) []byte {
	return slices.Concat([]byte(`{"node":`), encode(node), []byte(","), encode(object)[1:])
}

// WriteLists prints one document that has the lists, and then the other fields, of which there must be one.
func WriteLists(w io.Writer, format string, others map[string]any, lists ...List) error {
	out := bufio.NewWriter(w)
	write := writeJSONLists
	if format == "yaml" {
		write = writeYAMLLists
	}
	return cmp.Or(write(out, encode(others), lists), out.Flush())
}

// These two leave the errors of writing to Flush.

func writeJSONLists(out *bufio.Writer, others []byte, lists []List) error {
	var indented bytes.Buffer
	_ = out.WriteByte('{')
	for _, list := range lists {
		fmt.Fprintf(out, "\n  %q: [", list.Key)
		comma, end := "", "],"
		for item := range list.Items {
			indented.Reset()
			if err := json.Indent(&indented, item, "    ", "  "); err != nil {
				return err
			}
			fmt.Fprintf(out, "%s\n    %s", comma, escapeDocument(indented.Bytes()))
			comma, end = ",", "\n  ],"
		}
		fmt.Fprint(out, end)
	}
	indented.Reset()
	if err := WriteJSONAs(&indented, "json", others); err != nil {
		return err
	}
	_, err := out.Write(indented.Bytes()[1:])
	return err
}

func writeYAMLLists(out *bufio.Writer, others []byte, lists []List) error {
	for _, list := range lists {
		fmt.Fprint(out, list.Key, ":")
		start, end := "\n", " []\n"
		for item := range list.Items {
			fmt.Fprint(out, start)
			if err := WriteJSONAs(out, "yaml", fmt.Appendf(nil, "[%s]", item)); err != nil {
				return err
			}
			start, end = "", ""
		}
		fmt.Fprint(out, end)
	}
	return WriteJSONAs(out, "yaml", others)
}
