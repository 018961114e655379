package enable

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// Each edit here changes a few bytes of a kubelet's file, and keeps the rest as its owner wrote it.

const (
	endpointFlag = "container-runtime-endpoint"
	endpointKey  = "containerRuntimeEndpoint"
	// extraArgs is the operator's variable in kubeadm's unit. It comes last, and kubeadm never writes it.
	extraArgs = "KUBELET_EXTRA_ARGS"
)

// statement is a blank line, a comment or an assignment in one of systemd's environment files.
var statement = regexp.MustCompile(`^[ \t\r]*(?:[#;].*|([^=\n]+?)[ \t]*=[ \t]*` +
	`(?:"((?:[^"\\]|\\(?s:.))*)"|'([^']*)'|((?:[^"'\s\\]|\\(?s:.))(?:[^\n\\]|\\(?s:.))*?|)))?[ \t\r]*(?:\n|$)`)

// findVariable returns where the last value of a variable lies in an environment file, inside any quotes, or -1.
func findVariable(text, name string) (from, to int, _ error) {
	from = -1
	for at := 0; at < len(text); {
		match := statement.FindStringSubmatchIndex(text[at:])
		if match == nil {
			return 0, 0, fmt.Errorf("line %d is not NAME=VALUE, or lacks a closing quote", 1+strings.Count(text[:at], "\n"))
		}
		if match[2] >= 0 && text[at+match[2]:at+match[3]] == name {
			from, to = at+max(match[4], match[6], match[8]), at+max(match[5], match[7], match[9])
		}
		at += match[1]
	}
	return from, to, nil
}

// withExtraArg ends KUBELET_EXTRA_ARGS with the endpoint's flag. inherited is the value
// that the unit has from elsewhere, which a new assignment in the file would hide.
func withExtraArg(text, inherited, endpoint string) (string, error) {
	from, to, err := findVariable(text, extraArgs)
	flag := "--" + endpointFlag + "=" + endpoint
	switch {
	case err != nil:
		return "", err
	case from < 0:
		value := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(strings.TrimSpace(inherited + " " + flag))
		return withLine(text, extraArgs+`="`+value+`"`), nil
	case kubelet.Flag(strings.Fields(text[from:to]), endpointFlag, "") == endpoint:
		return text, nil
	case from < to:
		flag = " " + flag
	}
	return text[:to] + flag + text[to:], nil
}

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
