package cgroups

import (
	"slices"
	"strings"

	"github.com/opencontainers/cgroups/systemd"
)

const sliceSuffix = ".slice"

// Path turns a sandbox's cgroup_parent into a clean, absolute path under each
// hierarchy. The parent is a cgroupfs path, the name of a systemd slice, or a
// slice's expanded path. ok is false if it names the root or no cgroup at all.
func Path(parent string) (path string, ok bool) {
	names := strings.FieldsFunc(parent, func(r rune) bool { return r == '/' })
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !isElement(name) }) {
		return "", false
	}
	if len(names) > 1 || !strings.HasSuffix(names[0], sliceSuffix) {
		return "/" + strings.Join(names, "/"), true
	}
	path, err := systemd.ExpandSlice(names[0])
	if err != nil || path == "/" {
		return "", false
	}
	return path, true
}

// NamedFor reports whether the leaf of path is the kubelet's name for the
// cgroup of the pod with this UID, under either cgroup driver.
func NamedFor(path, uid string) bool {
	name := leaf(path)
	return isElement(uid) &&
		(name == "pod"+uid || strings.HasSuffix(name, "-pod"+strings.ReplaceAll(uid, "-", "_")+sliceSuffix))
}

// podUID is the inverse of NamedFor, for one path element. A slice's name does
// not tell a dash from an underscore, and dashes are what UIDs have.
func podUID(name string) (uid string, ok bool) {
	if unit, isUnit := strings.CutSuffix(name, sliceSuffix); isUnit {
		dash := strings.LastIndexByte(unit, '-')
		if dash < 0 {
			return "", false
		}
		name = strings.ReplaceAll(unit[dash+1:], "_", "-")
	}
	uid, ok = strings.CutPrefix(name, "pod")
	return uid, ok && isElement(uid)
}

// isLevel reports whether name is one of the kubelet's fixed levels, such as
// "kubepods", under either cgroup driver.
func isLevel(name, level string) bool {
	return name == level || strings.HasSuffix("-"+name, "-"+level+sliceSuffix)
}

// isSlice reports whether systemd keeps a slice's cgroup at path. A folder that is
// named like a slice but lies elsewhere is not that unit's.
func isSlice(path string) bool {
	home, err := systemd.ExpandSlice(leaf(path))
	return err == nil && home == path
}

func isClean(path string) bool {
	clean, ok := Path(path)
	return ok && clean == path
}

func isElement(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

func leaf(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }
