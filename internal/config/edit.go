package config

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Parse returns the settings that the text of a config file gives, with no flag or variable.
func Parse(text []byte) (cfg Config, err error) {
	err = parse(cfg.bind(), text)
	return cfg, err
}

// Edit returns the text of a config file with these settings, each spelled as in
// [Config.Settings]. It changes only the lines of those that differ.
func Edit(text []byte, settings map[string]string) ([]byte, error) {
	before, err := Parse(text)
	if err != nil {
		return nil, err
	}
	want := before.Settings()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if want[key] == settings[key] {
			continue
		}
		want[key] = settings[key]
		line, err := yaml.Marshal(map[string]string{key: settings[key]})
		if err != nil {
			return nil, err
		}
		if old := regexp.MustCompile(`(?m)^` + key + `[ \t]*:.*\n?`); old.Match(text) {
			text = old.ReplaceAllLiteral(text, line)
		} else if len(text) == 0 || bytes.HasSuffix(text, []byte("\n")) {
			text = slices.Concat(text, line)
		} else {
			text = slices.Concat(text, []byte("\n"), line)
		}
	}
	if after, err := Parse(text); err != nil || !maps.Equal(after.Settings(), want) {
		return nil, fmt.Errorf(`cannot be edited: write it as one "key: value" on each line, or put in %v yourself`, settings)
	}
	return text, nil
}
