package volumes

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

	// maxDepth bounds the descriptors and memory that a pod's files can tie up.
	maxDepth = 512
	// batch is how many names of one folder are held at a time.
	batch = 128
)

// dir is an open directory. Every step below it is made through its
// descriptor, so that no change to a path can lead out of it.
type dir struct {
	file   *os.File
	path   string // as mountinfo spells it
	mounts mounts // of the whole pod, when that was opened
}

func (d *dir) fd() int { return int(d.file.Fd()) }

func (d *dir) close() { _ = d.file.Close() }

// open opens a directory below d. It follows no symlink and enters no mount.
func (d *dir) open(rel string) (*dir, error) {
	name, rest, deeper := strings.Cut(rel, "/")
	path := filepath.Join(d.path, name)
	fd, err := d.openChild(name)
	switch {
	case errors.Is(err, unix.EXDEV):
		return nil, fmt.Errorf("%q is a mount point, which is not entered", path)
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR):
		return nil, fmt.Errorf("%q is a symlink or a file, which is not followed: %w", path, unix.ENOTDIR)
	case err != nil:
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	child := &dir{file: os.NewFile(uintptr(fd), path), path: path, mounts: d.mounts}
	if !deeper {
		return child, nil
	}
	defer child.close()
	return child.open(rest)
}

// openChild fails with EXDEV at a mount point, even one of the same device.
func (d *dir) openChild(name string) (int, error) {
	fd, err := unix.Openat2(d.fd(), name, &unix.OpenHow{
		Flags:   dirFlags,
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
	})
	if !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) {
		return fd, err
	}

	// Linux before 5.6 and some seccomp profiles have no openat2. Mountinfo
	// keeps us off the mounts that we know, and the descriptor shows a newer one.
	if d.mounts.on(filepath.Join(d.path, name)) {
		return -1, unix.EXDEV
	}
	handle, err := unix.Openat(d.fd(), name, dirFlags|unix.O_PATH, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(handle) }()
	outer, inner := mountID(d.fd()), mountID(handle)
	if outer == "" || inner == "" {
		return -1, errors.New("the kernel does not tell which mount it is on")
	}
	if outer != inner {
		return -1, unix.EXDEV
	}
	return unix.Openat(handle, ".", dirFlags, 0)
}

// mountID names the mount that fd is on, or is empty if that is not known.
func mountID(fd int) string {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", fd))
	if err != nil {
		return ""
	}
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	id, _, _ := strings.Cut(rest, "\n")
	return id
}

// in calls do on the directory rel, if that exists.
func (d *dir) in(rel string, do func(*dir) error) error {
	child, err := d.open(rel)
	if err != nil {
		return unlessAbsent(err)
	}
	defer child.close()
	return do(child)
}

// find returns the sorted paths of the entries that lie depth levels below
// rel, without touching them.
func (d *dir) find(rel string, depth int) ([]string, error) {
	if depth == 0 {
		return []string{rel}, nil
	}
	var paths []string
	err := d.in(rel, func(child *dir) error {
		names, err := child.file.Readdirnames(0)
		if err != nil {
			return unlessAbsent(err)
		}
		slices.Sort(names)
		for _, name := range names {
			below, err := child.find(name, depth-1)
			if err != nil {
				return err
			}
			for _, path := range below {
				paths = append(paths, rel+"/"+path)
			}
		}
		return nil
	})
	return paths, err
}

// remove removes a file, a symlink or an empty directory. The kernel refuses
// to remove a mount point.
func (d *dir) remove(name string) error {
	err := unix.Unlinkat(d.fd(), name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(d.fd(), name, unix.AT_REMOVEDIR)
	}
	if unlessAbsent(err) != nil {
		return fmt.Errorf("remove %q: %w", filepath.Join(d.path, name), err)
	}
	return nil
}

// rmdir removes an empty directory, and nothing else.
func (d *dir) rmdir(name string) error {
	if err := unix.Unlinkat(d.fd(), name, unix.AT_REMOVEDIR); unlessAbsent(err) != nil {
		return fmt.Errorf("remove %q: %w", filepath.Join(d.path, name), err)
	}
	return nil
}

// removeAll removes name and what is in it, down to depth levels.
func (d *dir) removeAll(name string, depth int) error {
	err := d.remove(name)
	// A file system may skip names in a folder that shrinks while it is read.
	for pass := 0; pass < 3 && errors.Is(err, unix.ENOTEMPTY); pass++ {
		if depth == 0 {
			return fmt.Errorf("its folders are nested more than %d deep", maxDepth)
		}
		if err = d.in(name, func(child *dir) error { return child.empty(depth - 1) }); err != nil {
			return err
		}
		err = d.remove(name)
	}
	return err
}

func (d *dir) empty(depth int) error {
	for {
		names, err := d.file.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return unlessAbsent(err)
		}
		for _, name := range names {
			if err := d.removeAll(name, depth); err != nil {
				return err
			}
		}
	}
}
