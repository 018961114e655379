// Package volumes lists and tears down the volumes in a pod's directory:
//
//	<root>/pods/<uid>/
//	    volumes/<plugin>/<name>                        a folder, often a mount point
//	    volumes/kubernetes.io~csi/<name>/              vol_data.json, and the mount point "mount"
//	    volumeDevices/<plugin>/<name>                  a link to a raw block device
//	    volume-subpaths/<name>/<container>/<index>     a bind mount of a folder or file
//	    plugins/kubernetes.io~empty-dir/<name>/ready   says that the volume is set up
//
// Below <root>/pods it follows no symlink and enters no mount but an emptyDir's
// own tmpfs: a mount may hold real data, and a dead one hangs whoever touches it. What is mounted is read
// from mountinfo. Whatever vanishes meanwhile is taken to be the kubelet's work.
package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	volumesDir  = "volumes"
	devicesDir  = "volumeDevices"
	subpathsDir = "volume-subpaths"
	emptyDirs   = "volumes/kubernetes.io~empty-dir"
	markersDir  = "plugins/kubernetes.io~empty-dir"

	emptyDirPlugin = "kubernetes.io/empty-dir"
	localPlugin    = "kubernetes.io/local-volume"
	csiPlugin      = "kubernetes.io/csi"
)

// Kind tells how a volume is torn down.
type Kind int

// The kinds, in the order of tearing down.
const (
	// Bind is a mount inside an emptyDir whose source is in the same pod's directory.
	Bind Kind = iota
	// Subpath is the kubelet's bind of a part of a volume.
	Subpath
	// Scratch is an emptyDir, or one of the kinds that are an emptyDir underneath.
	Scratch
	// Persistent is a local or NFS volume, which is only unmounted.
	Persistent
	// Published is a CSI volume that is mounted.
	Published
	// Foreign is for the kubelet alone to tear down.
	Foreign
	// Stray is a mount in the pod's directory that belongs to no volume.
	Stray
)

var kinds = map[string]Kind{
	emptyDirPlugin:               Scratch,
	"kubernetes.io/secret":       Scratch,
	"kubernetes.io/configmap":    Scratch,
	"kubernetes.io/projected":    Scratch,
	"kubernetes.io/downward-api": Scratch,
	localPlugin:                  Persistent,
	"kubernetes.io/nfs":          Persistent,
}

// Volume is one volume, or one other mount, that a pod's directory holds.
type Volume struct {
	Kind Kind
	// Mounted is set if something is mounted on it or in it, and for a raw block device.
	Mounted bool
	// Fault says why a CSI volume's vol_data.json names nothing to act on.
	Fault error

	// path is relative to the pod's directory.
	path string
	// staged means that the kubelet has also mounted it once for the whole node.
	staged bool
	data   volData
}

// plugin returns the kubelet's name for the kind, such as "kubernetes.io/csi".
func (v Volume) plugin() string {
	return strings.ReplaceAll(strings.Split(v.path, "/")[1], "~", "/")
}

func (v Volume) name() string { return filepath.Base(v.path) }

// specName is the kubelet's name for the volume. Its folder has "~" for each "/" in that.
func (v Volume) specName() string { return strings.ReplaceAll(v.name(), "~", "/") }

// String names the volume for an operator, as in "csi volume data".
func (v Volume) String() string {
	switch v.Kind {
	case Subpath:
		return "subpath bind " + strings.TrimPrefix(v.path, subpathsDir+"/")
	case Bind:
		return "bind in empty-dir volume " + strings.TrimPrefix(v.path, emptyDirs+"/")
	case Stray:
		return "mount at " + v.path
	}
	plugin := strings.TrimPrefix(v.plugin(), "kubernetes.io/")
	switch {
	case strings.HasPrefix(v.path, devicesDir+"/"):
		return plugin + " raw block device " + v.name()
	case v.staged && v.Kind == Foreign:
		return plugin + " volume " + v.name() + " (staged)"
	}
	return plugin + " volume " + v.name()
}

// List returns what a pod's directory holds, in the order of tearing down.
// There are none if the pod has no directory, or its UID names no path.
func List(root, uid string) ([]Volume, error) {
	pod, err := openPod(root, uid)
	if pod == nil {
		return nil, err
	}
	defer pod.close()
	return list(root, pod)
}

// openPod returns nil and no error if the pod has no directory.
func openPod(root, uid string) (*dir, error) {
	if uid == "" || uid == "." || uid == ".." || len(uid) > 255 || strings.ContainsAny(uid, "/\x00") {
		return nil, nil
	}
	pod, err := openUnder(filepath.Join(root, "pods"), uid)
	if err = unlessAbsent(err); err != nil {
		return nil, fmt.Errorf("open the pod's directory: %w", err)
	}
	return pod, nil
}

func openUnder(pods, uid string) (*dir, error) {
	pods, err := filepath.Abs(pods)
	if err != nil {
		return nil, err
	}
	// Mountinfo has real paths.
	if pods, err = filepath.EvalSymlinks(pods); err != nil {
		return nil, err
	}
	// The mount table is long, and most pods that are looked at have no directory any more.
	if err := unix.Statx(unix.AT_FDCWD, filepath.Join(pods, uid), unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, new(unix.Statx_t)); errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	mounts, err := mountsIn(filepath.Join(pods, uid))
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(pods, dirFlags, 0)
	if err != nil {
		return nil, err
	}
	parent := &dir{file: file, path: pods, mounts: mounts}
	defer parent.close()
	return parent.open(uid)
}

func list(root string, pod *dir) (volumes []Volume, _ error) {
	folders, folderErr := pod.find(volumesDir, 2)
	devices, deviceErr := pod.find(devicesDir, 2)
	subpaths, subpathErr := findSubpaths(pod, folders)
	if err := cmp.Or(folderErr, deviceErr, subpathErr); err != nil {
		return nil, fmt.Errorf("list the pod's volumes: %w", err)
	}
	for _, path := range slices.Concat(subpaths, folders, devices) {
		v := Volume{Kind: Foreign, path: path, Mounted: within(path, devicesDir) || pod.mounts.reach(filepath.Join(pod.path, path))}
		if within(path, subpathsDir) {
			v.Kind = Subpath
		} else if within(path, volumesDir) {
			v.classify(root, pod)
		}
		volumes = append(volumes, v)
	}
	others, err := otherMounts(pod, volumes)
	if err != nil {
		return nil, err
	}
	volumes = append(volumes, others...)
	slices.SortStableFunc(volumes, func(a, b Volume) int { return int(a.Kind - b.Kind) })
	return volumes, nil
}

// findSubpaths minds that a volume with "/" in its name has its binds that much deeper.
func findSubpaths(pod *dir, folders []string) ([]string, error) {
	paths, err := pod.find(subpathsDir, 3)
	for _, folder := range folders {
		name := Volume{path: folder}.specName()
		if top, _, deeper := strings.Cut(name, "/"); deeper && err == nil && filepath.IsLocal(name) {
			var binds []string
			binds, err = pod.find(filepath.Join(subpathsDir, name), 2)
			paths = append(slices.DeleteFunc(paths, func(path string) bool {
				return within(path, subpathsDir+"/"+top) && strings.Count(path, "/") == 3
			}), binds...)
		}
	}
	return paths, err
}

func (v *Volume) classify(root string, pod *dir) {
	if kind, known := kinds[v.plugin()]; known {
		v.Kind = kind
	}
	switch v.plugin() {
	case csiPlugin:
		v.classifyCSI(root, pod)
	case localPlugin:
		// After a restart, the pod's mount is the kubelet's only way to find the device that it must unmount.
		if v.staged = mayHave(filepath.Join(root, "plugins", localPlugin, "mounts"), v.name()); v.staged {
			v.Kind = Foreign
		}
	}
}

// mayHave looks for a name in a folder without touching it, as it may be a dead mount.
func mayHave(folder, name string) bool {
	entries, err := os.ReadDir(folder)
	return unlessAbsent(err) != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
