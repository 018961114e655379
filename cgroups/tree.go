// Package cgroups finds and removes the cgroups of pods, in every hierarchy
// and under either cgroup driver. It kills nothing.
//
// A cgroup is named by its path under a hierarchy's root, as Path gives it.
package cgroups

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/systemd"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// systemdRoot is the only place where systemd keeps its cgroups.
const systemdRoot = "/sys/fs/cgroup"

// Tree is the cgroup hierarchies of a node. It is safe for concurrent use.
type Tree struct {
	hierarchies []string // mount points
	layout      string
	systemd     bool // a slice in this tree may be a unit as well as a folder
}

// Open finds the hierarchies that are mounted at or under root.
func Open(root string) (*Tree, error) {
	logrus.SetOutput(io.Discard) // the cgroups library logs through it

	root, err := filepath.Abs(root)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return nil, fmt.Errorf("find the cgroup root: %w", err)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, fmt.Errorf("list cgroup hierarchies: %w", err)
	}
	return newTree(root, mounts)
}

func newTree(root string, mounts []*mountinfo.Info) (*Tree, error) {
	t := &Tree{systemd: root == systemdRoot && systemd.IsRunningSystemd()}
	mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return !within(m.Mountpoint, root) })
	var v1, v2, unified bool
	for _, m := range mounts {
		// A cgroup that is bound inside its own hierarchy is no further hierarchy.
		inner := slices.ContainsFunc(mounts, func(outer *mountinfo.Info) bool {
			return outer.Major == m.Major && outer.Minor == m.Minor &&
				outer.Mountpoint != m.Mountpoint && within(m.Mountpoint, outer.Mountpoint)
		})
		if inner || slices.Contains(t.hierarchies, m.Mountpoint) {
			continue
		}
		t.hierarchies = append(t.hierarchies, m.Mountpoint)
		v1 = v1 || m.FSType == "cgroup"
		v2 = v2 || m.FSType == "cgroup2"
		unified = unified || m.FSType == "cgroup2" && m.Mountpoint == root
	}
	switch {
	case v1 && v2 && !unified:
		t.layout = "hybrid"
	case v2:
		t.layout = "v2"
	case v1:
		t.layout = "v1"
	default:
		return nil, fmt.Errorf("no cgroup hierarchy is mounted at or under %s", root)
	}
	return t, nil
}

// Layout is "v1", "hybrid" or "v2".
func (t *Tree) Layout() string { return t.layout }

// Exists reports whether any hierarchy has the cgroup. One that cannot be
// looked at counts as having it.
func (t *Tree) Exists(path string) bool {
	return isClean(path) && slices.ContainsFunc(t.hierarchies, func(hierarchy string) bool { return mayExist(hierarchy + path) })
}

func mayExist(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() || err != nil && !vanished(err)
}

// MayBeUnit reports whether systemd may have a slice for the cgroup, which can outlast its folders.
func (t *Tree) MayBeUnit(path string) bool { return t.systemd && isSlice(path) }

// Occupied returns the cgroups at or below path that have a process in them in
// any hierarchy, relative to path. The path "/" is the whole node.
func (t *Tree) Occupied(path string) (found []string, err error) {
	dirs := t.hierarchies
	if path != "/" {
		if dirs = t.folders(path); !isClean(path) {
			return nil, fmt.Errorf("%q names no cgroup", path)
		}
	}
	for _, top := range dirs {
		err = errors.Join(err, filepath.WalkDir(top, func(dir string, entry fs.DirEntry, err error) error {
			var pids []int
			if err == nil && entry.IsDir() {
				pids, err = cgroups.GetPids(dir)
			}
			if len(pids) > 0 {
				found = append(found, "."+strings.TrimPrefix(dir, top))
			}
			// A threaded cgroup's processes are listed in its parent.
			if err != nil && !vanished(err) && !errors.Is(err, unix.EOPNOTSUPP) {
				return fmt.Errorf("look for processes in cgroup %s: %w", path, err)
			}
			return nil
		}))
	}
	return found, err
}

// folders returns the cgroup's folder in each hierarchy that may have it.
func (t *Tree) folders(path string) []string {
	if !isClean(path) {
		return nil
	}
	var dirs []string
	for _, hierarchy := range t.hierarchies {
		if dir := filepath.Join(hierarchy, path); mayExist(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// children names the cgroups directly below dir, if that still exists.
func children(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !vanished(err) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// vanished reports whether err means that there is no such cgroup. The files
// of one that is being removed answer ENODEV.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) ||
		errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG)
}

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
