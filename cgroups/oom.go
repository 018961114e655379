package cgroups

import (
	"path/filepath"
	"strings"

	"github.com/opencontainers/cgroups/fscommon"
)

// OOMKills returns how many processes the kernel has killed for lack of memory in a container's cgroup, which
// runtimes name after its id. systemd removes that moments after its last process ends. Then, under
// cgroup v2, orphaned is how many kills in the pod were in such cgroups.
func (t *Tree) OOMKills(pod, id string) (own, orphaned int) {
	for _, dir := range t.folders(pod) {
		inPod, counted := oomKills(dir)
		if !counted {
			continue
		}
		names, _ := children(dir) // then the pod is gone
		for _, name := range names {
			kills, exists := oomKills(filepath.Join(dir, name))
			if exists && strings.Contains(name, id) && !strings.Contains(name, "conmon") {
				return kills, 0
			}
			inPod -= kills
		}
		orphaned = max(0, inPod)
	}
	return 0, orphaned
}

func oomKills(dir string) (kills int, counted bool) {
	for _, file := range []string{"memory.events", "memory.oom_control"} {
		if n, err := fscommon.GetValueByKey(dir, file, "oom_kill"); err == nil {
			return int(n), true
		}
	}
	return 0, false
}
