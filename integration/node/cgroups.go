package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// A hierarchy is one cgroup tree of the host, and a process's place in it.
type hierarchy struct {
	Mount string
	// Controllers is as /proc/PID/cgroup has it: empty for the unified hierarchy.
	Controllers string
	// Dir is the process's cgroup, under Mount.
	Dir string
}

// hierarchiesOf lists the mounted hierarchies, with the cgroups of a process.
func hierarchiesOf(pid string) ([]hierarchy, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join("/proc", pid, "cgroup"))
	if err != nil {
		return nil, err
	}
	var all []hierarchy
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		first, _, _ := strings.Cut(fields[1], ",")
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			return first == "" && m.FSType == "cgroup2" || slices.Contains(strings.Split(m.VFSOptions, ","), first)
		})
		if i >= 0 {
			m := mounts[i]
			all = append(all, hierarchy{m.Mountpoint, fields[1], filepath.Join(m.Mountpoint, strings.TrimPrefix(fields[2], m.Root))})
		}
	}
	return all, nil
}

// create makes a cgroup that processes can join.
func (h hierarchy) create(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil || !strings.Contains(h.Controllers, "cpuset") {
		return err
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(h.Dir, file))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
			return err
		}
	}
	return nil
}

// thaw lets a kill through to processes that the v1 freezer holds.
func (h hierarchy) thaw(root string) {
	if strings.Contains(h.Controllers, "freezer") {
		for _, dir := range cgroupsUnder(root) {
			_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0) // it may have gone
		}
	}
}

func join(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
}

// cgroupsUnder lists root and the cgroups below it, parents first. It passes
// over those that vanish meanwhile.
func cgroupsUnder(root string) (dirs []string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// removeCgroups removes a tree of cgroups, which stay busy for a moment after their processes end.
func removeCgroups(root string) (err error) {
	removed := Within(10*time.Second, func() bool {
		err = nil
		for _, dir := range slices.Backward(cgroupsUnder(root)) {
			err = errors.Join(err, unix.Rmdir(dir))
		}
		return err == nil
	})
	if !removed {
		return fmt.Errorf("remove the cgroups under %s: %w", root, err)
	}
	return nil
}
