package config

import "testing"

func TestEditChangesOnlyTheLinesThatDiffer(t *testing.T) {
	settings := map[string]string{"mode": Observe, "kubeconfig": "/a b/#c", "kubelet-root": "/var/lib/kubelet", "keep-logs": "16384"}
	for text, want := range map[string]string{
		"":                                  "keep-logs: \"16384\"\nkubeconfig: /a b/#c\nmode: observe\n",
		"#mode: enforce\nkeep-logs: 16KiB":  "#mode: enforce\nkeep-logs: 16KiB\nkubeconfig: /a b/#c\nmode: observe\n",
		"mode: enforce\nkeep-logs: 16k\n#x": "mode: observe\nkeep-logs: 16k\n#x\nkubeconfig: /a b/#c\n",
	} {
		if got, err := Edit([]byte(text), settings); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	_, err := Edit([]byte("{mode: enforce}"), settings)
	wantError(t, err, "cannot be edited")
	_, err = Edit([]byte("mdoe: enforce"), settings)
	wantError(t, err, "unknown key")
}
