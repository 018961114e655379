package cgroups

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestOOMKills(t *testing.T) {
	n := newNode(t, "/pod/cri-hungry.scope", "/pod/cri-modest.scope")
	for dir, kills := range map[string]int{"pod": 3, "pod/cri-hungry.scope": 2, "pod/cri-modest.scope": 0} {
		check.Must(t, os.WriteFile(filepath.Join(n.root, "unified", dir, "memory.events"), fmt.Appendf(nil, "oom 9\noom_kill %d\n", kills), 0o644))
	}
	for id, want := range map[string][2]int{"hungry": {2, 0}, "modest": {0, 0}, "removed": {0, 1}} {
		if own, orphaned := n.OOMKills("/pod", id); [2]int{own, orphaned} != want {
			t.Errorf("%s has %d kills of its own and %d orphaned ones, want %v", id, own, orphaned, want)
		}
	}
}
