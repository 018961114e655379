package enable

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// In the cases below, @ is the proxy's endpoint, and % the flag with it.
const endpoint = "unix:///run/proxy.sock"

var expand = strings.NewReplacer("@", endpoint, "%", "--container-runtime-endpoint="+endpoint).Replace

// checkEdits also checks that each edit may be repeated. A want that begins with ! is part of an error.
func checkEdits(t *testing.T, f func(string) (string, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got, err := f(expand(text))
		if part, fails := strings.CutPrefix(want, "!"); fails {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%q: got %q, %v; want an error with %q", text, got, err, part)
			}
		} else if again, _ := f(got); err != nil || got != expand(want) || again != got {
			t.Errorf("%q: got %q, %v, and then %q; want %q", text, got, err, again, expand(want))
		}
	}
}

func TestFlagInAUnit(t *testing.T) {
	checkEdits(t, func(text string) (string, error) {
		if text, found := withFlag(text, endpoint); found {
			return text, nil
		}
		return "", os.ErrNotExist
	}, map[string]string{
		"ExecStart=kubelet \\\n --container-runtime-endpoint=unix:///a.sock\\\n -v": "ExecStart=kubelet \\\n %\\\n -v",
		`ARGS="--container_runtime_endpoint /a.sock"`:                               `ARGS="--container_runtime_endpoint @"`,
		"# --container-runtime-endpoint=/a.sock":                                    "!not exist",
		"ExecStart=kubelet --container-runtime-endpoint=${SOCKET}":                  "!not exist",
	})
}

func TestKeyInAConfigFile(t *testing.T) {
	checkEdits(t, func(text string) (string, error) { return withKey(text, endpoint) }, map[string]string{
		"kind: K # mine": "kind: K # mine\ncontainerRuntimeEndpoint: \"@\"\n",
		"containerRuntimeEndpoint: unix:///a.sock # why\nkind: K\n": "containerRuntimeEndpoint: \"@\" # why\nkind: K\n",
		"containerRuntimeEndpoint: \"\"\n":                          "containerRuntimeEndpoint: \"@\"\n",
		"{\n  \"kind\": \"K\"\n}\n":                                 "{\"containerRuntimeEndpoint\": \"@\",\n  \"kind\": \"K\"\n}\n",
		`{"containerRuntimeEndpoint":"unix:///a.sock","kind":"K"}`:  `{"containerRuntimeEndpoint": "@","kind":"K"}`,
		"containerRuntimeEndpoint: >-\n  unix:///a.sock\nkind: K\n": "!found no way",
		"kind: [K": "!yaml",
	})
}

func TestAChangeKeepsLinksAndModesAndCanBeReversed(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	if os.WriteFile(file, []byte("old"), 0o640) != nil || os.Symlink("file", link) != nil {
		t.Fatal("cannot make the files")
	}
	for _, path := range []string{link, filepath.Join(dir, "absent")} {
		changes, err := edit(path, func(string) (string, error) { return "new", nil })
		if err != nil || changes[0].apply() != nil {
			t.Fatal("cannot change", path, err)
		}
		if text, _ := os.ReadFile(path); string(text) != "new" {
			t.Errorf("%s has %q", path, text)
		}
		if err := changes[0].reversed().apply(); err != nil {
			t.Fatal(err)
		}
	}
	entries, _ := os.ReadDir(dir)
	text, _ := os.ReadFile(file)
	info, _ := os.Stat(file)
	if target, _ := os.Readlink(link); len(entries) != 2 || string(text) != "old" || info.Mode() != 0o640 || target != "file" {
		t.Errorf("got %v, with %q, mode %v and a link to %q", entries, text, info.Mode(), target)
	}
}
