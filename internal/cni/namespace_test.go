package cni

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cri-ledger/cri-ledger/state"
)

func TestLookAtNamespace(t *testing.T) {
	unmounted := filepath.Join(t.TempDir(), "cni-1")
	if err := os.WriteFile(unmounted, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]state.Answer{
		"/proc/self/ns/net": state.Yes, unmounted: state.No, unmounted + "-absent": state.No, "": state.Maybe, "relative": state.Maybe,
	} {
		if exists, used := LookAtNamespace(path); exists != want || used != want {
			t.Errorf("%q: exists %v, used %v; want %v", path, exists, used, want)
		}
	}
}
