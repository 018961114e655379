package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cri-ledger/cri-ledger/internal/values"
)

const maxFileSize = 1 << 20

func readFile(settings []Key, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	if len(data) > maxFileSize {
		return fmt.Errorf("%s: too large for a config file", path)
	}
	if err := parse(settings, data); err != nil {
		for line := range bytes.Lines(data) { // the good ones still say where the proxy and the runtime are
			_ = parse(settings, line)
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// parse reads every document, so that no setting is lost behind a "---".
func parse(settings []Key, data []byte) error {
	lines := map[string]int{}
	// Text that is pasted from a web page has spaces that YAML does not take for such.
	data = bytes.ReplaceAll(data, []byte("\u00a0"), []byte(" "))
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return syntaxError(err)
		}
		root := document.Content[0]
		if isNull(root) {
			continue
		}
		if root.Kind != yaml.MappingNode {
			return fmt.Errorf(`line %d: want a setting in the form "key: value"`, root.Line)
		}
		for pair := range slices.Chunk(root.Content, 2) {
			key, value := pair[0], pair[1]
			if first, repeated := lines[key.Value]; repeated {
				return fmt.Errorf("line %d: %s is already set on line %d", key.Line, key.Value, first)
			}
			lines[key.Value] = key.Line
			if err := set(settings, key.Value, value); err != nil {
				return fmt.Errorf("line %d: %w", key.Line, err)
			}
		}
	}
}

// syntaxError adds the line that the YAML library leaves out if it is the first.
func syntaxError(err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(text, "found ") || strings.HasPrefix(text, "mapping ") {
		text = "line 1: " + text
	}
	return errors.New("not valid YAML: " + text)
}

func set(settings []Key, key string, value *yaml.Node) error {
	var names []string
	for _, setting := range settings {
		names = append(names, setting.Name)
	}
	i := slices.Index(names, key)
	if i < 0 {
		return fmt.Errorf("unknown key %q%s", key, cmp.Or(values.Hint(key, names, "valid key is %q"), "; see cri-ledger serve --help"))
	}
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	switch kind := settings[i].Kind(); {
	case value.Kind != yaml.ScalarNode:
		return fmt.Errorf("%s: want one value, not a list or a map", key)
	case isNull(value):
		return nil
	case (kind == "FILE" || kind == "DIR" || kind == "ENDPOINT") && value.Value != "" && isRelative(value.Value):
		// The service and the operator's shell have different working directories.
		return fmt.Errorf("%s: %q is not an absolute path", key, value.Value)
	}
	if err := settings[i].set(value.Value); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// isRelative leaves an endpoint of another scheme to the setting, which has the better message.
func isRelative(text string) bool {
	path := strings.TrimPrefix(strings.TrimPrefix(text, "unix://"), "unix:")
	return !strings.Contains(path, "://") && !filepath.IsAbs(path)
}
