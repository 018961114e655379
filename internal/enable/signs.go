package enable

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// stopLine is what containerd and CRI-O log at their default level. Nothing else shows a stop for a probe or an eviction.
var stopLine = regexp.MustCompile(`(?:StopContainer for \\"|Stopping container: )([0-9a-f]{64})`)

// loggedStops returns the ids of the containers that the runtime has lately been asked to stop.
func loggedStops(ctx context.Context, within time.Duration) (map[string]bool, error) {
	log, err := output(ctx, "journalctl", "--output=cat", fmt.Sprintf("--since=-%.0fs", within.Seconds()), "_COMM=containerd", "_COMM=crio")
	ids := map[string]bool{}
	for _, match := range stopLine.FindAllStringSubmatch(log, -1) {
		ids[match[1]] = true
	}
	return ids, err
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// latestExecs returns, by container id, when the newest command began that still runs there and is no child of the container's own.
func latestExecs() (map[string]time.Time, error) {
	processes, err := procfs.AllProcs()
	inContainer := map[string][]procfs.ProcStat{}
	for _, p := range processes {
		cgroups, _ := p.Cgroups() // it may have ended
		i := slices.IndexFunc(cgroups, func(c procfs.Cgroup) bool {
			return containerID.MatchString(c.Path) && !strings.Contains(c.Path, "conmon")
		})
		if i < 0 {
			continue
		}
		if stat, err := p.Stat(); err == nil && stat.State != "Z" {
			id := containerID.FindString(cgroups[i].Path)
			inContainer[id] = append(inContainer[id], stat)
		}
	}
	latest := map[string]time.Time{}
	for id, all := range inContainer {
		var starts []float64
		for _, p := range all {
			if slices.ContainsFunc(all, func(parent procfs.ProcStat) bool { return parent.PID == p.PPID }) {
				continue
			}
			if start, err := p.StartTime(); err == nil {
				starts = append(starts, start)
			}
		}
		if len(starts) > 1 { // one is the container's first process
			latest[id] = time.Unix(int64(slices.Max(starts))+1, 0)
		}
	}
	return latest, err
}
