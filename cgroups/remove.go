package cgroups

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

const systemdTimeout = 30 * time.Second

// Remove removes a pod's cgroup, and those below it, from every hierarchy. It
// leaves one that is not named for uid, has a process in it, or holds another
// pod's cgroup, and says so. It returns nil if nothing is left.
//
// Stopping a slice kills what is in it, so the folders go first: the kernel
// refuses to remove one that is in use. A call that is cut short may thus leave
// a unit with no folder. Repeat it until it succeeds, whatever Exists says.
func (t *Tree) Remove(ctx context.Context, path, uid string) error {
	if !isClean(path) {
		return fmt.Errorf("%q names no cgroup", path)
	}
	dirs := t.folders(path)
	if !NamedFor(path, uid) {
		if len(dirs) == 0 {
			return nil
		}
		return fmt.Errorf("cgroup %s is not named for this pod, so others may share it", path)
	}
	if occupied, err := t.Occupied(path); err != nil {
		return err
	} else if len(occupied) > 0 {
		return inUse(path)
	}
	var doomed []string
	for _, dir := range dirs {
		below, err := subtree(dir, uid)
		if err != nil {
			return fmt.Errorf("cgroup %s stays: %w", path, err)
		}
		doomed = append(doomed, below...)
	}

	if !t.MayBeUnit(path) {
		return removeFolders(ctx, path, doomed)
	}
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	conn, err := dbus.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("cgroup %s stays: connect to systemd: %w", path, err)
	}
	defer conn.Close()
	if err := removeFolders(ctx, path, doomed); err != nil {
		return err
	}
	if err := stopSlice(ctx, conn, leaf(path)); err != nil {
		return fmt.Errorf("systemd unit %s stays: %w", leaf(path), err)
	}
	return nil
}

// subtree lists dir and the cgroups below it, children first. It fails if one
// of those belongs to another pod.
func subtree(dir, uid string) ([]string, error) {
	names, err := children(dir)
	if err != nil {
		return nil, err
	}
	var dirs []string
	for _, name := range names {
		if other, isPod := podUID(name); isPod && !NamedFor(name, uid) {
			return nil, fmt.Errorf("the cgroup of pod %q is nested in it", other)
		}
		below, err := subtree(filepath.Join(dir, name), uid)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, below...)
	}
	return append(dirs, dir), nil
}

// removeFolders removes just the folders that were checked, so a cgroup that
// was made since then stays, and keeps its parents.
func removeFolders(ctx context.Context, path string, dirs []string) error {
	for _, dir := range dirs {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("remove cgroup %s: %w", path, err)
		}
		switch err := unix.Rmdir(dir); {
		case errors.Is(err, unix.EBUSY):
			return inUse(path)
		case err != nil && !vanished(err):
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func stopSlice(ctx context.Context, conn *dbus.Conn, unit string) error {
	// From another cgroup namespace, systemd may see tasks that we cannot. It
	// answers with the largest number if the slice has no cgroup to count in.
	tasks, err := conn.GetUnitTypePropertyContext(ctx, unit, "Slice", "TasksCurrent")
	if err != nil {
		return fmt.Errorf("count its tasks: %w", err)
	}
	if n, ok := tasks.Value.Value().(uint64); !ok || n != 0 && n != math.MaxUint64 {
		return errors.New("systemd counts a process in it")
	}
	done := make(chan string, 1)
	_, err = conn.StopUnitContext(ctx, unit, "fail", done)
	// Asking about a slice loads it, but systemd may unload an unused one at once.
	if reply, ok := errors.AsType[godbus.Error](err); ok && reply.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	if err != nil {
		return fmt.Errorf("stop it: %w", err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("wait for it to stop: %w", ctx.Err())
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("its stop job ended as %q", result)
		}
		return nil
	}
}

func inUse(path string) error { return fmt.Errorf("cgroup %s still has a process in it", path) }
