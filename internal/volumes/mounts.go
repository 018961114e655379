package volumes

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

var errNotKubelets = errors.New("something that the kubelet did not mount is mounted on it")

// mounts is a part of mountinfo at one instant.
type mounts []*mountinfo.Info

// mountsIn reads what is mounted on path or below it.
func mountsIn(path string) (mounts, error) {
	found, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	return found, nil
}

// on reports whether path is a mount point.
func (ms mounts) on(path string) bool {
	return slices.ContainsFunc(ms, func(m *mountinfo.Info) bool { return m.Mountpoint == path })
}

// reach reports whether anything is mounted on path or below it.
func (ms mounts) reach(path string) bool {
	return slices.ContainsFunc(ms, func(m *mountinfo.Info) bool { return within(m.Mountpoint, path) })
}

func within(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

// unmount leaves nothing mounted on or in the entry name of d, or fails. It
// undoes only a mount that byKubelet accepts, and only if no other lies on it
// or in it: to unmount that might drop its data, here or, through propagation,
// elsewhere. For the same reason it never detaches lazily.
func (d *dir) unmount(name string, byKubelet func(*mountinfo.Info) bool) error {
	path := filepath.Join(d.path, name)
	var failure error
	for {
		found, err := mountsIn(path)
		if err != nil || len(found) == 0 {
			return err
		}
		// A failure counts only now: the kubelet may have got there first.
		if failure != nil {
			return fmt.Errorf("unmount: %w", failure)
		}
		for _, m := range found {
			if m.Mountpoint != path {
				return fmt.Errorf("something else is mounted inside it, at %q", m.Mountpoint)
			}
			// One mount can be listed twice, when it has propagated onto itself.
			if first := found[0]; !byKubelet(m) || m.Major != first.Major || m.Minor != first.Minor || m.Root != first.Root {
				return errNotKubelets
			}
		}
		failure = unix.Unmount(fmt.Sprintf("/proc/self/fd/%d/%s", d.fd(), name), unix.UMOUNT_NOFOLLOW)
	}
}
