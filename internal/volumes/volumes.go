// Package volumes lists and tears down the volumes in a pod's directory:
//
//	<root>/pods/<uid>/
//	    volumes/<plugin>/<name>                        a folder, often a mount point
//	    volumeDevices/<plugin>/<name>                  a link to a raw block device
//	    volume-subpaths/<name>/<container>/<index>     a bind mount of a folder or file
//	    plugins/kubernetes.io~empty-dir/<name>/ready   says that the volume is set up
//
// Below <root>/pods it follows no symlink and enters no mount: a mount may hold
// real data, and a dead one hangs whoever touches it. What is mounted is read
// from mountinfo. Whatever vanishes meanwhile is taken to be the kubelet's work.
package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	volumesDir  = "volumes"
	devicesDir  = "volumeDevices"
	subpathsDir = "volume-subpaths"
	markersDir  = "plugins/kubernetes.io~empty-dir"

	emptyDirPlugin = "kubernetes.io/empty-dir"
)

// ours has the plugins whose volumes are an emptyDir underneath.
var ours = map[string]bool{
	emptyDirPlugin:               true,
	"kubernetes.io/secret":       true,
	"kubernetes.io/configmap":    true,
	"kubernetes.io/projected":    true,
	"kubernetes.io/downward-api": true,
}

// Volume is one volume, or one subpath bind, that a pod's directory holds.
type Volume struct {
	// Plugin is the kubelet's name for the kind, such as "kubernetes.io/csi".
	// A subpath bind has "volume-subpaths", and the Name VOLUME/CONTAINER/INDEX.
	Plugin, Name string
	// Mounted is set if something is mounted on it or in it, and for a raw block device.
	Mounted bool
	// Ours is set for the kinds that TearDown handles.
	Ours bool
}

// String names the volume for an operator, as in "csi volume data".
func (v Volume) String() string {
	if v.Plugin == subpathsDir {
		return "subpath bind " + v.Name
	}
	return strings.TrimPrefix(v.Plugin, "kubernetes.io/") + " volume " + v.Name
}

// List returns a pod's subpath binds and then its volumes, in a stable order.
// There are none if the pod has no directory, or its UID names no path.
func List(root, uid string) ([]Volume, error) {
	pod, err := openPod(root, uid)
	if pod == nil {
		return nil, err
	}
	defer pod.close()
	return list(pod)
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

func list(pod *dir) ([]Volume, error) {
	var volumes []Volume
	for _, area := range []struct {
		name  string
		depth int
	}{{subpathsDir, 3}, {volumesDir, 2}, {devicesDir, 2}} {
		paths, err := pod.find(area.name, area.depth)
		if err != nil {
			return nil, fmt.Errorf("list the pod's volumes: %w", err)
		}
		for _, path := range paths {
			rest := strings.TrimPrefix(path, area.name+"/")
			v := Volume{Plugin: subpathsDir, Name: rest, Ours: true}
			if area.name != subpathsDir {
				plugin, name, _ := strings.Cut(rest, "/")
				plugin = strings.ReplaceAll(plugin, "~", "/")
				v = Volume{Plugin: plugin, Name: name, Ours: area.name == volumesDir && ours[plugin]}
			}
			v.Mounted = area.name == devicesDir || pod.mounts.reach(filepath.Join(pod.path, path))
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
