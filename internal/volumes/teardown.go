package volumes

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// TearDown unmounts and deletes a pod's subpath binds, and then its emptyDir,
// secret, configMap, projected and downwardAPI volumes. It leaves other kinds,
// which need the kubelet's plugins, and that is no error.
//
// It asks proceed before each volume, and stops if that says no. A volume that
// fails holds up no other: the error names each one that stays.
// TearDown may be repeated, and may run beside a kubelet that does the same.
func TearDown(root, uid string, proceed func() bool) error {
	pod, err := openPod(root, uid)
	if pod == nil {
		return err
	}
	defer pod.close()
	volumes, err := list(pod)
	if err != nil {
		return err
	}

	var failures error
	bound := map[string]bool{} // volumes that a subpath bind still leads into
	for _, v := range volumes {
		if !v.Ours {
			continue
		}
		if !proceed() {
			return errors.Join(failures, fmt.Errorf("%s stays: the pod may be active again", v))
		}
		switch {
		case v.Plugin == subpathsDir:
			if err = removeSubpath(pod, v.Name); err != nil {
				name, _, _ := strings.Cut(v.Name, "/")
				bound[name] = true
			}
		case bound[v.Name]:
			err = errors.New("a subpath bind still leads into it")
		default:
			err = removeVolume(pod, v)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s stays: %w", v, err))
		}
	}
	return failures
}

// removeSubpath deletes no content: what a bind shows is its volume's.
func removeSubpath(pod *dir, name string) error {
	container, index := filepath.Dir(filepath.Join(subpathsDir, name)), filepath.Base(name)
	err := pod.in(container, func(d *dir) error {
		if err := d.unmount(index, func(*mountinfo.Info) bool { return true }); err != nil {
			return err
		}
		return d.remove(index)
	})
	if err != nil {
		return err
	}
	// Each of the two parents goes with its last entry, and holds nothing if it stays.
	for _, parent := range []string{container, filepath.Dir(container)} {
		_ = pod.in(filepath.Dir(parent), func(d *dir) error { return d.remove(filepath.Base(parent)) })
	}
	return nil
}

func removeVolume(pod *dir, v Volume) error {
	marker := v.Name
	if v.Plugin != emptyDirPlugin {
		marker = "wrapped_" + v.Name
	}
	return pod.in(volumesDir+"/"+strings.ReplaceAll(v.Plugin, "/", "~"), func(d *dir) error {
		if err := d.unmount(v.Name, inMemory); err != nil {
			return err
		}
		// The marker goes before the files, or a kubelet would take a
		// half-deleted folder for a volume that is set up.
		if err := pod.in(markersDir, func(markers *dir) error { return markers.removeAll(marker, maxDepth) }); err != nil {
			return err
		}
		return d.removeAll(v.Name, maxDepth)
	})
}

// inMemory reports whether m is a mount such as the kubelet makes for an emptyDir.
func inMemory(m *mountinfo.Info) bool {
	return m.Root == "/" && (m.FSType == "tmpfs" || m.FSType == "hugetlbfs")
}
