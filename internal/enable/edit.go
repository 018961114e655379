package enable

import (
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Each edit here changes a few bytes of a kubelet's file, and keeps the rest as its owner wrote it.

const (
	endpointFlag = "container-runtime-endpoint"
	endpointKey  = "containerRuntimeEndpoint"
)

func withLine(text, line string) string {
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text + line + "\n"
}

var flagValue = regexp.MustCompile(`(--container[-_]runtime[-_]endpoint(?:=|[ \t]+)["']?)(?:unix://)?/[^\s"'\\]+`)

// withFlag replaces the flag's value in a unit or an environment file, and reports whether that has the flag.
func withFlag(text, endpoint string) (_ string, found bool) {
	var out strings.Builder
	for line := range strings.Lines(text) {
		if trimmed := strings.TrimSpace(line); !strings.HasPrefix(trimmed, "#") && !strings.HasPrefix(trimmed, ";") && flagValue.MatchString(line) {
			line, found = flagValue.ReplaceAllString(line, "${1}"+strings.ReplaceAll(endpoint, "$", "$$")), true
		}
		out.WriteString(line)
	}
	return out.String(), found
}

// withKey sets the endpoint in a KubeletConfiguration, in YAML or JSON.
func withKey(text, endpoint string) (string, error) {
	var before map[string]any
	if err := yaml.Unmarshal([]byte(text), &before); err != nil {
		return "", err
	}
	if before[endpointKey] == endpoint {
		return text, nil
	}
	want, quoted := map[string]any{}, strconv.Quote(endpoint)
	maps.Copy(want, before)
	want[endpointKey] = endpoint
	edits := []string{
		regexp.MustCompile(`(`+endpointKey+`["']?[ \t]*:)[ \t]*("[^"]*"|'[^']*'|[^\s,}#]*)`).ReplaceAllString(text, "$1 "+strings.ReplaceAll(quoted, "$", "$$")),
		withLine(text, endpointKey+": "+quoted),
		strings.Replace(text, "{", `{"`+endpointKey+`": `+quoted+",", 1),
	}
	if strings.HasPrefix(strings.TrimSpace(text), "{") { // a line after the closing brace would pass here, and not with the kubelet
		edits = slices.Delete(edits, 1, 2)
	}
	for _, edited := range edits {
		var after map[string]any
		if yaml.Unmarshal([]byte(edited), &after) == nil && reflect.DeepEqual(after, want) {
			return edited, nil
		}
	}
	return "", errors.New("found no way to set " + endpointKey + " that changes nothing else")
}
