package volumes

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
)

// TearDown gives back one volume of a [List]. It deletes the files of a Scratch
// volume, and of no other kind. It may be repeated, and may run beside a kubelet
// that does the same.
func TearDown(ctx context.Context, root, uid string, v Volume) error {
	pod, err := openPod(root, uid)
	if pod == nil {
		return err
	}
	defer pod.close()
	switch {
	case v.Kind == Bind:
		return unbind(pod, v)
	case v.Kind == Subpath:
		return removeSubpath(pod, v)
	case pod.mounts.reach(filepath.Join(pod.path, subpathsDir, v.specName())):
		return errors.New("a subpath bind still leads into it")
	case v.Kind == Scratch:
		return removeScratch(pod, v)
	case v.Kind == Persistent:
		return pod.in(filepath.Dir(v.path), func(d *dir) error {
			if err := d.unmount(v.name(), anyMount); err != nil {
				return err
			}
			return d.rmdir(v.name())
		})
	case v.Kind == Published:
		return unpublish(ctx, root, pod, v)
	}
	return errors.New("only the kubelet can tear it down")
}

func anyMount(*mountinfo.Info) bool { return true }

// removeSubpath deletes no content: what a bind shows is its volume's.
func removeSubpath(pod *dir, v Volume) error {
	container, index := filepath.Dir(v.path), v.name()
	err := pod.in(container, func(d *dir) error {
		if err := d.unmount(index, anyMount); err != nil {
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

func removeScratch(pod *dir, v Volume) error {
	marker := v.name()
	if v.plugin() != emptyDirPlugin {
		marker = "wrapped_" + v.name()
	}
	return pod.in(filepath.Dir(v.path), func(d *dir) error {
		if err := d.unmount(v.name(), inMemory); err != nil {
			return err
		}
		// The marker goes before the files, or a kubelet would take a
		// half-deleted folder for a volume that is set up.
		if err := pod.in(markersDir, func(markers *dir) error { return markers.removeAll(marker, maxDepth) }); err != nil {
			return err
		}
		return d.removeAll(v.name(), maxDepth)
	})
}

// inMemory reports whether m is a mount such as the kubelet makes for an emptyDir.
func inMemory(m *mountinfo.Info) bool {
	return m.Root == "/" && (m.FSType == "tmpfs" || m.FSType == "hugetlbfs")
}
