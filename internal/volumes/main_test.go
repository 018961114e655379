package volumes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// kernelEnv is set in a test process that has a mount namespace of its own.
const kernelEnv = "VOLUMES_TEST_KERNEL"

// TestMain runs the tests in a private mount namespace, twice: on the kernel as
// it is, and with openat2 taken away.
func TestMain(m *testing.M) {
	if kernel := os.Getenv(kernelEnv); kernel != "" {
		if kernel == "old" {
			if err := dropOpenat2(); err != nil {
				fmt.Println("take openat2 away:", err)
				os.Exit(1)
			}
		}
		os.Exit(m.Run())
	}
	for _, kernel := range []string{"old", "new"} {
		cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
		cmd.Env = append(os.Environ(), kernelEnv+"="+kernel)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS} // Go also makes every mount private
		err := cmd.Run()
		if errors.Is(err, unix.EPERM) {
			os.Exit(m.Run())
		}
		if err != nil {
			fmt.Printf("with the %s kernel: %v\n", kernel, err)
			os.Exit(1)
		}
	}
}

func dropOpenat2() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_OPENAT2, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}

const (
	uid      = "0a1b-2c3d"
	emptyDir = "volumes/kubernetes.io~empty-dir/"
	secret   = "volumes/kubernetes.io~secret/"
	csiDir   = "volumes/kubernetes.io~csi/"
	local    = "volumes/kubernetes.io~local-volume/"
)

// node is a kubelet's root with one pod, and a folder of data that must
// survive every test. Its methods take paths relative to the pod's directory.
type node struct {
	t               *testing.T
	root, pod, data string
}

func newNode(t *testing.T) *node {
	base, err := filepath.EvalSymlinks(t.TempDir())
	check.Must(t, err)
	n := &node{t: t, root: base + "/link", pod: base + "/real root/pods/" + uid, data: base + "/data"}
	n.write("etc-hosts", n.data+"/file", n.data+"/sub/file")
	check.Must(t, os.Symlink("real root", n.root))
	t.Cleanup(func() {
		n.expect(true, n.data+"/file", n.data+"/sub/file")
		left, err := mountsIn(base)
		check.Must(t, err)
		for _, m := range slices.Backward(left) {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH)
		}
	})
	return n
}

func (n *node) path(rel string) string {
	if filepath.IsAbs(rel) {
		return rel
	}
	return filepath.Join(n.pod, rel)
}

func (n *node) mkdir(rel string) { check.Must(n.t, os.MkdirAll(n.path(rel), 0o755)) }

func (n *node) write(files ...string) {
	for _, file := range files {
		n.mkdir(filepath.Dir(file))
		check.Must(n.t, os.WriteFile(n.path(file), []byte("data"), 0o644))
	}
}

func (n *node) symlink(target, rel string) {
	n.mkdir(filepath.Dir(rel))
	check.Must(n.t, os.Symlink(target, n.path(rel)))
}

func (n *node) needMounts() {
	n.t.Helper()
	if os.Getenv(kernelEnv) != "" {
		return
	}
	if os.Getenv("CI") == "true" {
		n.t.Fatal("mounting needs CAP_SYS_ADMIN")
	}
	n.t.Skip("mounting needs CAP_SYS_ADMIN")
}

func (n *node) tmpfs(rel string) {
	n.needMounts()
	n.mkdir(rel)
	check.Must(n.t, unix.Mount("tmpfs", n.path(rel), "tmpfs", 0, ""))
}

func (n *node) bind(source, rel string) {
	n.needMounts()
	info, err := os.Stat(n.path(source))
	check.Must(n.t, err)
	if info.IsDir() {
		n.mkdir(rel)
	} else {
		n.write(rel)
	}
	check.Must(n.t, unix.Mount(n.path(source), n.path(rel), "", unix.MS_BIND, ""))
}

// share makes the kubelet's root a shared mount of itself, as a kubelet does.
func (n *node) share() {
	root := filepath.Dir(filepath.Dir(n.pod))
	n.bind(root, root)
	check.Must(n.t, unix.Mount("", root, "", unix.MS_SHARED, ""))
}

func (n *node) expect(exists bool, paths ...string) {
	n.t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(n.path(path)); (err == nil) != exists {
			n.t.Errorf("%s: want it to exist: %v; got %v", path, exists, err)
		}
	}
}

// tearDownAll tears down each volume that is not foreign.
func (n *node) tearDownAll() error {
	volumes, failures := List(n.root, uid)
	for _, v := range volumes {
		if v.Kind >= Foreign {
			continue
		}
		if err := TearDown(n.t.Context(), n.root, uid, v); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s stays: %w", v, err))
		}
	}
	return failures
}

// tearDown runs tearDownAll twice, and expects the same error from both runs: one
// that gives every reason, or none if there are no reasons.
func (n *node) tearDown(reasons ...string) {
	n.t.Helper()
	err := n.tearDownAll()
	if again := n.tearDownAll(); fmt.Sprint(again) != fmt.Sprint(err) {
		n.t.Errorf("TearDown = %v, and then %v", err, again)
	}
	if (err != nil) != (len(reasons) > 0) {
		n.t.Fatalf("TearDown = %v; want %q", err, reasons)
	}
	for _, reason := range reasons {
		if !strings.Contains(err.Error(), reason) {
			n.t.Errorf("TearDown = %v; want %q", err, reason)
		}
	}
}
