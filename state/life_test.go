package state

import (
	"slices"
	"testing"
)

func TestACgroupIsAnOrphanOnlyAtTheSecondSweepInARow(t *testing.T) {
	disowned := Observation{Dir: Dir{Pods: FileID{Inode: 1}}, PodsAPISynced: true}
	listed := disowned
	listed.PodsAPI = &Listing{}
	var suspects Suspects
	for i, sweep := range []struct {
		look   Observation
		orphan bool
	}{{disowned, false}, {listed, false}, {disowned, false}, {Observation{}, false}, {disowned, false}, {disowned, true}} {
		var orphans []string
		if suspects, orphans = suspects.Sweep(map[string]Observation{"uid": sweep.look}); slices.Contains(orphans, "uid") != sweep.orphan {
			t.Errorf("sweep %d finds the orphans %v", i, orphans)
		}
	}
}
