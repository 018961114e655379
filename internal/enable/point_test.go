package enable

import (
	"slices"
	"strings"
	"testing"
)

func TestTheVariableThatTakesTheFlag(t *testing.T) {
	for command, want := range map[string]string{
		"kubelet $A $B":    "B",
		"kubelet $A --v=2": "A",
		"kubelet ${A}":     "",
		"kubelet --v=$A":   "",
		"kubelet --container-runtime-endpoint=/a.sock $A": "A",
		"kubelet $A --container-runtime-endpoint /a.sock": "",
	} {
		if got := flagsVariable(strings.Fields(command)); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestWordsAreExpandedAsBySystemd(t *testing.T) {
	variables := map[string]string{"A": ` --root-dir="/my dir"  '-v' 2`, "B": "x y"}
	got := expandWords([]string{"kubelet", "$A", "$UNSET", "--labels=${B}"}, func(name string) string { return variables[name] })
	if want := []string{"kubelet", "--root-dir=/my dir", "-v", "2", "--labels=x y"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
