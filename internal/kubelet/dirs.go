// Package kubelet learns what CRI does not say about a node's pods: whether
// their directories exist, which client is the kubelet, and what the two pod
// sources, the API server and the kubelet's Pods API, list.
package kubelet

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/state"
)

// Dirs looks at the pod directories in one <root>/pods. Keep it for one round
// of looks only: while it is open, that file system cannot be unmounted.
type Dirs struct {
	path string
	fd   int
	id   state.FileID
}

// OpenDirs opens <root>/pods, where root is the kubelet's root directory.
func OpenDirs(root string) (*Dirs, error) {
	d := &Dirs{path: filepath.Join(root, "pods")}
	var err error
	if d.fd, err = unix.Open(d.path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("find the kubelet's pod directories: open %s: %w", d.path, err)
	}
	if d.id, err = dirID(d.fd, "", unix.AT_EMPTY_PATH); err != nil {
		d.Close()
		return nil, fmt.Errorf("find the kubelet's pod directories: statx %s: %w", d.path, err)
	}
	return d, nil
}

// Look looks at one pod's directory, and follows no symlink. It returns the
// zero Dir, which proves nothing, on any doubt and if d is nil.
func (d *Dirs) Look(uid string) state.Dir {
	if d == nil || uid == "" || uid == "." || uid == ".." || strings.ContainsAny(uid, "/\x00") {
		return state.Dir{}
	}
	id, err := dirID(d.fd, uid, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) && d.inPlace() {
		return state.Dir{Pods: d.id}
	}
	if err != nil {
		return state.Dir{}
	}
	return state.Dir{Pods: d.id, Pod: id}
}

// Close ends the round. d may be nil.
func (d *Dirs) Close() {
	if d != nil {
		_ = unix.Close(d.fd)
		d.fd = -1
	}
}

// inPlace reports whether <root>/pods is still the directory that d has open.
// Absence from one that has been removed or replaced proves nothing.
func (d *Dirs) inPlace() bool {
	id, err := dirID(unix.AT_FDCWD, d.path, 0)
	return err == nil && id == d.id
}

func dirID(parent int, name string, flags int) (state.FileID, error) {
	var st unix.Statx_t
	err := unix.Statx(parent, name, flags|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_BTIME, &st)
	if err != nil {
		return state.FileID{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR || st.Mask&unix.STATX_INO == 0 || st.Ino == 0 {
		return state.FileID{}, unix.ENOTDIR
	}
	id := state.FileID{Inode: st.Ino}
	if st.Mask&unix.STATX_BTIME != 0 {
		id.Birth = st.Btime.Sec*1e9 + int64(st.Btime.Nsec)
	}
	return id, nil
}
