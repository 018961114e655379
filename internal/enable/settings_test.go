package enable

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

func TestSettings(t *testing.T) {
	const proxy, runtime = "/run/cri-ledger/cri-ledger.sock", "/run/a.sock"
	const found = "runtime-endpoint: " + runtime + "\n"
	for name, c := range map[string]struct {
		file, endpoint string
		choices        Choices
		hasProxy       bool
		want           string
	}{
		"a new node observes":              {endpoint: runtime, want: "mode: observe\n" + found},
		"a bypass does not drop the mode":  {file: found, endpoint: runtime, hasProxy: true, want: found},
		"the runtime follows the kubelet":  {file: "runtime-endpoint: /run/old.sock\n", endpoint: runtime, hasProxy: true, want: found},
		"a setting stays":                  {file: "keep-logs: 1KiB\n" + found, endpoint: proxy, want: "keep-logs: 1KiB\n" + found},
		"a reset keeps mode and runtime":   {file: "keep-logs: 1KiB\nmode: observe\n" + found, endpoint: proxy, choices: Choices{Reset: true}, want: "mode: observe\n" + found},
		"what is given outranks the found": {endpoint: runtime, choices: Choices{Given: map[string]string{"mode": "enforce", "runtime-endpoint": "/b.sock"}}, want: "runtime-endpoint: /b.sock\n"},
	} {
		n := Node{ConfigFile: filepath.Join(t.TempDir(), "config.yaml")}
		if err := os.WriteFile(n.ConfigFile, []byte(c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		edits, _, err := n.planSettings(&kubelet.Settings{Endpoint: c.endpoint, Root: "/var/lib/kubelet"}, c.choices, c.hasProxy)
		got := c.file
		for _, edit := range edits {
			got = textOf(edit.After)
		}
		if err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestTheLaterOfTwoEditsCounts(t *testing.T) {
	n := Node{ConfigFile: filepath.Join(t.TempDir(), "config.yaml")}
	for _, c := range []struct {
		what, kubelets, byHand, want string
		choices                      Choices
	}{
		{what: "it is given before any kubelet", choices: Choices{Given: map[string]string{"node-name": "given"}}, want: "given"},
		{what: "the first kubelet starts", kubelets: "first", choices: Choices{unasked: true}, want: "given"},
		{what: "enable is run again", kubelets: "first", want: "given"},
		{what: "the kubelet's changes", kubelets: "second", choices: Choices{unasked: true}, want: "second"},
		{what: "the proxy's is edited", kubelets: "second", byHand: "edited", choices: Choices{unasked: true}, want: "edited"},
		{what: "a reset", kubelets: "second", choices: Choices{Reset: true}, want: "second"},
	} {
		var byHand []change
		if c.byHand != "" {
			byHand, _ = write(n.ConfigFile, "node-name: "+c.byHand+"\n")
		}
		n.Say = func(string, ...any) {}
		_, handErr := n.take(t.Context(), changeSteps(byHand))
		k := &kubelet.Settings{NodeName: c.kubelets}
		edits, cfg, planErr := n.planSettings(k, c.choices, true)
		found, foundErr := n.planFound(k, cfg)
		_, err := n.take(t.Context(), append(changeSteps(edits), found...))
		if err = errors.Join(handErr, planErr, foundErr, err); err != nil || cfg.NodeName != c.want {
			t.Fatalf("%s: got %q, %v; want %q", c.what, cfg.NodeName, err, c.want)
		}
	}
}
