package node

import (
	"os"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A Disk is a file system of the node that can hang or be slow. A daemon serves it, through FUSE.
type Disk struct{ n *Node }

// MountDisk mounts the node's one Disk on a new folder.
func (n *Node) MountDisk(dir string) {
	n.t.Helper()
	const backing = "/var/lib/" + diskName
	if err := n.passDevice("/dev/fuse"); err != nil {
		Skip(n.t, err)
	}
	self, err := os.Executable()
	n.Must(err)
	n.Link(self, diskName)
	n.Run("mkdir", "-m", "700", backing, dir)
	n.StartDaemon(diskName, func() bool { return strings.Contains(n.ReadFile("/proc/1/mountinfo"), " "+dir+" ") }, diskName, backing, dir)
}

// Disk returns the one that MountDisk has mounted.
func (n *Node) Disk() Disk { return Disk{n} }

// Hang has every use of the disk wait, until Recover or the end of the node's T.
func (d Disk) Hang() {
	d.n.t.Helper()
	d.n.t.Cleanup(d.Recover)
	d.n.Freeze(diskName)
}

// Recover ends a hang.
func (d Disk) Recover() {
	d.n.t.Helper()
	d.n.Must(d.n.Process(diskName).Signal(unix.SIGCONT))
}

// Evict drops a file of the disk from memory, even where a process has mapped it.
func (d Disk) Evict(path string) {
	d.n.t.Helper()
	d.n.Await(path+" to leave memory", func() bool {
		// To open a file of FUSE is to drop its pages.
		file, err := os.Open(d.n.Path(path))
		d.n.Must(err)
		defer file.Close()
		info, err := file.Stat()
		d.n.Must(err)
		mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
		d.n.Must(err)
		defer func() { d.n.Must(unix.Munmap(mapped)) }()
		pages := make([]byte, (len(mapped)+os.Getpagesize()-1)/os.Getpagesize())
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
			d.n.Must(errno)
		}
		return !slices.ContainsFunc(pages, func(page byte) bool { return page&1 != 0 })
	})
}

// runDisk shows the folder of its first argument at its second.
func runDisk() error {
	root, err := fs.NewLoopbackRoot(os.Args[1])
	if err != nil {
		return err
	}
	// With passthrough, the kernel would read and write without this process.
	options := &fs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true, DisabledCapabilities: fuse.CAP_PASSTHROUGH}}
	server, err := fuse.NewServer(slowSyncs{fs.NewNodeFS(root, options)}, os.Args[2], &options.MountOptions)
	if err != nil {
		return err
	}
	server.Serve()
	return nil
}

const syncDelay = "/run/sync-delay"

// DelaySyncs has each fsync from now on take so much longer.
func (d Disk) DelaySyncs(by time.Duration) {
	d.n.t.Helper()
	d.n.WriteFile(syncDelay, by.String())
}

type slowSyncs struct{ fuse.RawFileSystem }

func (s slowSyncs) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	text, _ := os.ReadFile(syncDelay) // with no file there is no delay
	delay, _ := time.ParseDuration(string(text))
	time.Sleep(delay)
	return s.RawFileSystem.Fsync(cancel, in)
}
