package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

// IsDocument reports whether a format is for programs.
func IsDocument(format string) bool { return format == "json" || format == "yaml" }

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

// Escaper passes whole documents through escapeDocument.
type Escaper struct{ W io.Writer }

func (e Escaper) Write(document []byte) (int, error) {
	if _, err := e.W.Write(escapeDocument(document)); err != nil {
		return 0, err
	}
	return len(document), nil
}

// WriteDocument prints a message or a struct as JSON or YAML.
func WriteDocument(w io.Writer, format string, document any) error {
	return WriteJSONAs(w, format, encode(document))
}

// encode cannot fail: a message was checked as it was decoded, and the structs have only strings and numbers.
func encode(value any) (text []byte) {
	if message, ok := value.(proto.Message); ok {
		text, _ = protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(message)
	} else {
		text, _ = json.Marshal(value)
	}
	return text
}

// WriteJSONAs prints JSON as itself or as YAML.
func WriteJSONAs(w io.Writer, format string, document []byte) (err error) {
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
	_, err = Escaper{w}.Write(document)
	return err
}
