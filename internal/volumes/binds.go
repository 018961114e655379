package volumes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// otherMounts returns the pod's mounts that are of the kinds Bind and Stray.
//
// With bidirectional propagation, what a runtime mounts below an emptyDir in the
// container shows in the emptyDir on the host too, and stays when the container ends.
func otherMounts(pod *dir, volumes []Volume) (others []Volume, _ error) {
	for _, m := range pod.mounts {
		v := Volume{Kind: Stray, path: strings.TrimPrefix(m.Mountpoint, pod.path+"/"), Mounted: true}
		i := slices.IndexFunc(volumes, func(outer Volume) bool { return within(v.path, outer.path) })
		if i >= 0 {
			if v.path == volumes[i].path || !within(v.path, emptyDirs) {
				continue
			}
			fromPod, err := pod.isSource()
			if err != nil {
				return nil, err
			}
			if v.Kind = Bind; !fromPod(m) {
				continue
			}
		}
		if !slices.ContainsFunc(others, func(o Volume) bool { return o.path == v.path }) {
			others = append(others, v)
		}
	}
	return others, nil
}

// isSource returns a test of whether a mount only shows again what the pod's
// directory has elsewhere: a file of its own, or a part of one of its volumes.
func (d *dir) isSource() (func(*mountinfo.Info) bool, error) {
	above, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !within(d.path, m.Mountpoint), false })
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	var sources mounts
	own := strings.TrimSpace(mountID(d.fd()))
	for _, m := range above {
		if fmt.Sprint(m.ID) == own {
			sources = append(sources, &mountinfo.Info{Major: m.Major, Minor: m.Minor, Root: filepath.Join(m.Root, strings.TrimPrefix(d.path, m.Mountpoint))})
		}
	}
	for _, m := range d.mounts {
		if filepath.Dir(filepath.Dir(m.Mountpoint)) == filepath.Join(d.path, volumesDir) && inMemory(m) {
			sources = append(sources, m)
		}
	}
	return func(m *mountinfo.Info) bool {
		return slices.ContainsFunc(sources, func(s *mountinfo.Info) bool {
			return m.Major == s.Major && m.Minor == s.Minor && within(m.Root, s.Root)
		})
	}, nil
}

func unbind(pod *dir, v Volume) error {
	fromPod, err := pod.isSource()
	if err != nil {
		return err
	}
	name, inner, _ := strings.Cut(strings.TrimPrefix(v.path, emptyDirs+"/"), "/")
	return pod.in(emptyDirs, func(all *dir) error {
		volume, err := all.openScratch(name)
		if err != nil {
			return unlessAbsent(err)
		}
		defer volume.close()
		return volume.in(filepath.Dir(inner), func(d *dir) error { return d.unmount(v.name(), fromPod) })
	})
}

// openScratch is open for an emptyDir, whose own tmpfs it enters.
func (d *dir) openScratch(name string) (*dir, error) {
	path := filepath.Join(d.path, name)
	if slices.ContainsFunc(d.mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == path && !inMemory(m) }) {
		return nil, errNotKubelets
	}
	fd, err := unix.Openat(d.fd(), name, dirFlags, 0)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	return &dir{file: os.NewFile(uintptr(fd), path), path: path, mounts: d.mounts}, nil
}
