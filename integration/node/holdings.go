package node

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Holdings is what pods take from a node. Each list is sorted.
type Holdings struct {
	// Mounts are mount points, and Cgroups are folders in every hierarchy.
	Mounts, Cgroups []string
	// Addresses are those that the pod network has leased.
	Addresses []string
	// Records are the ids of the runtime's sandboxes and containers.
	Records []string
	// Stored is containerd's own containers and their snapshots.
	Stored []string
	// Files are in the volumes under the kubelet's root.
	Files []string
}

// Holdings returns all that is held on the node. The runtime must be up.
func (n *Node) Holdings() Holdings {
	n.t.Helper()
	h := Holdings{Mounts: n.Mounts(""), Cgroups: n.Cgroups(""), Addresses: n.Addresses(), Files: n.VolumeFiles("*")}
	h.Records, h.Stored = n.records(), slices.Sorted(slices.Values(n.runtime.stored(n)))
	return h
}

// HoldingsOf returns the part of Holdings that belongs to one pod. The runtime must be up.
func (n *Node) HoldingsOf(name, uid string) Holdings {
	n.t.Helper()
	return Holdings{Mounts: n.Mounts(uid), Cgroups: n.Cgroups(uid), Files: n.VolumeFiles(uid), Records: n.records(name), Addresses: n.AddressesOf(name)}
}

// AddressesOf returns those that a pod's sandboxes have leased. The runtime must be up.
func (n *Node) AddressesOf(pod string) []string {
	n.t.Helper()
	if records := n.records(pod); len(records) > 0 {
		return n.addresses(records)
	}
	return nil
}

// Mounts returns the mount points that have part in their path.
func (n *Node) Mounts(part string) (points []string) {
	n.t.Helper()
	file, err := os.Open(n.proc("mountinfo"))
	n.Must(err)
	defer file.Close()
	mounts, err := mountinfo.GetMountsFromReader(file, nil)
	n.Must(err)
	for _, mount := range mounts {
		if strings.Contains(mount.Mountpoint, part) {
			points = append(points, mount.Mountpoint)
		}
	}
	slices.Sort(points)
	return points
}

// Cgroups returns the cgroups that have part in their path, as it is or as systemd spells it.
func (n *Node) Cgroups(part string) (dirs []string) {
	for _, dir := range cgroupsUnder(n.Path(cgroupRoot)) {
		dir = strings.TrimPrefix(dir, n.Path())
		if strings.Contains(dir, part) || strings.Contains(dir, strings.ReplaceAll(part, "-", "_")) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// VolumeFiles returns the regular files in the volumes of the pods whose UID matches a pattern.
func (n *Node) VolumeFiles(uid string) (files []string) {
	n.t.Helper()
	dirs, err := filepath.Glob(n.Path(KubeletRoot, "pods", uid, "volumes"))
	n.Must(err)
	for _, dir := range dirs {
		// What vanishes during the walk is not held.
		n.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				files = append(files, strings.TrimPrefix(path, n.Path()))
			}
			return nil
		}))
	}
	return files
}

// PodDirectories returns the UIDs that have a directory under the kubelet's root.
func (n *Node) PodDirectories() (uids []string) {
	n.t.Helper()
	entries, err := os.ReadDir(n.Path(KubeletRoot, "pods"))
	n.Must(err)
	for _, entry := range entries {
		uids = append(uids, entry.Name())
	}
	return uids
}

// Addresses returns those that the pod network has leased. The runtime need not be up.
func (n *Node) Addresses() []string {
	n.t.Helper()
	return n.addresses(nil)
}

// addresses returns the leases of the given sandboxes, or with nil of all.
func (n *Node) addresses(sandboxes []string) (leased []string) {
	n.t.Helper()
	const leases = "/var/lib/cni/networks/test/"
	files, err := filepath.Glob(n.Path(leases, "*"))
	n.Must(err)
	for _, file := range files {
		address := filepath.Base(file)
		owner, _, _ := strings.Cut(n.ReadFile(leases+address), "\r")
		if net.ParseIP(address) != nil && (sandboxes == nil || slices.Contains(sandboxes, owner)) {
			leased = append(leased, address)
		}
	}
	return leased
}

func (n *Node) records(pods ...string) (ids []string) {
	n.t.Helper()
	for _, sandbox := range n.Direct().Sandboxes(pods...) {
		ids = append(ids, sandbox.GetId())
	}
	for _, container := range n.Direct().Containers(pods...) {
		ids = append(ids, container.GetId())
	}
	slices.Sort(ids)
	return ids
}
