package volumes

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// furnish gives the pod a volume of each kind.
func (n *node) furnish() {
	for _, volume := range []string{
		emptyDir + "memory", secret + "key", "volumes/kubernetes.io~projected/token", "volumes/kubernetes.io~downward-api/labels",
	} {
		n.tmpfs(volume)
		n.write(volume + "/file")
	}
	n.write(emptyDir+"disk/a/b/file", "volumes/kubernetes.io~configmap/conf/file", csiDir+"pv/vol_data.json", csiDir+"idle/vol_data.json",
		markersDir+"/disk/ready", markersDir+"/wrapped_key/ready")
	n.bind(n.data, csiDir+"pv/mount")
	n.bind(emptyDir+"disk/a", "volume-subpaths/disk/main/0")
	n.bind(csiDir+"pv/mount/sub", "volume-subpaths/pv/main/1")
	n.bind(n.data+"/file", "volume-subpaths/host/main/2")
	n.symlink("/dev/null", "volumeDevices/kubernetes.io~csi/raw")
}

func (n *node) expectList(want ...string) {
	n.t.Helper()
	volumes, err := List(n.root, uid)
	check.Must(n.t, err)
	var got []string
	for _, v := range volumes {
		got = append(got, fmt.Sprintf("%s mounted=%v ours=%v", v, v.Mounted, v.Kind < Foreign))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		n.t.Error(diff)
	}
}

var otherKinds = []string{
	"csi volume idle mounted=false ours=false",
	"csi volume pv mounted=true ours=false",
	"csi raw block device raw mounted=true ours=false",
}

func TestListNamesEveryKind(t *testing.T) {
	n := newNode(t)
	n.furnish()
	n.expectList(
		"subpath bind disk/main/0 mounted=true ours=true",
		"subpath bind host/main/2 mounted=true ours=true",
		"subpath bind pv/main/1 mounted=true ours=true",
		"configmap volume conf mounted=false ours=true",
		"downward-api volume labels mounted=true ours=true",
		"empty-dir volume disk mounted=false ours=true",
		"empty-dir volume memory mounted=true ours=true",
		"projected volume token mounted=true ours=true",
		"secret volume key mounted=true ours=true",
		otherKinds[0], otherKinds[1], otherKinds[2],
	)
}

func TestTearDownLeavesOnlyOtherKinds(t *testing.T) {
	for _, shared := range []bool{false, true} {
		n := newNode(t)
		if shared {
			n.share()
		}
		n.furnish()
		n.tearDown()
		n.expectList(otherKinds...)
		n.expect(true, "etc-hosts", csiDir+"pv/vol_data.json", csiDir+"pv/mount/file")
		n.expect(false, markersDir+"/disk", markersDir+"/wrapped_key", "volume-subpaths/disk")
	}
}

func TestTearDownsMayRace(t *testing.T) {
	for range 10 {
		n := newNode(t)
		n.furnish()
		for i := range 3 * batch {
			n.write(fmt.Sprintf("%sdisk/%d/%d", emptyDir, i%2, i))
		}
		// An unmount can find its mount busy with the rival's, so one run may fail.
		var rivals sync.WaitGroup
		for range 3 {
			rivals.Go(func() {
				if err := n.tearDownAll(); err != nil && !strings.Contains(err.Error(), unix.EBUSY.Error()) {
					t.Error(err)
				}
			})
		}
		rivals.Wait()
		n.tearDown()
		n.expectList(otherKinds...)
	}
}

func TestAPodThatVanishesMeanwhileIsDone(t *testing.T) {
	n := newNode(t)
	n.write(emptyDir+"a/file", emptyDir+"b/file")
	volumes, err := List(n.root, uid)
	check.Must(t, err)
	check.Must(t, os.RemoveAll(n.pod))
	check.Must(t, TearDown(t.Context(), n.root, uid, volumes[1]))
	n.expectList()
}

func TestSymlinksInVolumesAreRemovedAndNotFollowed(t *testing.T) {
	n := newNode(t)
	n.symlink(n.data, emptyDir+"disk/folder")
	n.symlink(n.data+"/file", emptyDir+"disk/file")
	n.symlink(n.data, emptyDir+"itself")
	n.symlink(n.data, markersDir+"/disk")
	n.symlink(n.data, "volume-subpaths/disk/main/0")
	check.Must(t, unix.Mkfifo(n.path(emptyDir+"disk/pipe"), 0o600))
	n.tearDown()
	n.expectList()
}

func TestASymlinkOnTheWayIsAnError(t *testing.T) {
	for _, link := range []string{".", "volumes", emptyDir} {
		n := newNode(t)
		n.write(emptyDir + "disk/file")
		check.Must(t, os.Rename(n.path(link), n.data+"/moved"))
		check.Must(t, os.Symlink(n.data+"/moved", n.path(link)))
		n.tearDown("is a symlink or a file, which is not followed")
		n.expect(true, emptyDir+"disk/file")
		if volumes, err := List(n.root, uid); err == nil {
			t.Errorf("List = %v through the symlink %s", volumes, link)
		}
	}
}

func TestAUIDThatIsNoPathElementNamesNothing(t *testing.T) {
	n := newNode(t)
	files := []string{emptyDir + "a/file", "../" + emptyDir + "a/file", "../../" + emptyDir + "a/file"}
	n.write(files...)
	for _, bad := range []string{"", ".", "..", "/", uid + "/", "../pods/" + uid, uid + "\x00", strings.Repeat("x", 300), "absent"} {
		if volumes, err := List(n.root, bad); len(volumes) > 0 || err != nil {
			t.Errorf("List(%q) = %v, %v", bad, volumes, err)
		}
		check.Must(t, TearDown(t.Context(), n.root, bad, Volume{Kind: Scratch, path: emptyDir + "a"}))
	}
	n.expect(true, files...)
}

func TestAVolumeWithAMountInsideStaysWhole(t *testing.T) {
	n := newNode(t)
	n.write(emptyDir+"disk/file", markersDir+"/disk/ready", emptyDir+"plain/file")
	n.bind(n.data, emptyDir+"disk/deep/bound")
	n.tmpfs(emptyDir + "memory")
	n.tmpfs(emptyDir + "memory/inner")
	n.write(emptyDir + "memory/inner/file")
	n.tearDown("volume disk stays: something else is mounted inside it", "volume memory stays: something else is mounted inside it")
	n.expect(true, emptyDir+"disk/file", markersDir+"/disk/ready", emptyDir+"memory/inner/file")
	n.expect(false, emptyDir+"plain")

	check.Must(t, unix.Unmount(n.path(emptyDir+"disk/deep/bound"), 0))
	check.Must(t, unix.Unmount(n.path(emptyDir+"memory/inner"), 0))
	n.tearDown()
	n.expectList()
}

func TestAForeignMountOnAVolumeStays(t *testing.T) {
	n := newNode(t)
	n.bind(n.data, emptyDir+"bound")
	n.tmpfs(emptyDir + "covered")
	n.tmpfs(emptyDir + "covered")
	n.write(emptyDir + "covered/file")
	n.tearDown("volume bound stays: something that the kubelet did not mount", "volume covered stays: something that the kubelet did not mount")
	n.expect(true, emptyDir+"bound/file", emptyDir+"covered/file")
}

func TestAMountThatPropagatedIntoASubpathSurvives(t *testing.T) {
	n := newNode(t)
	n.share()
	n.mkdir(emptyDir + "disk/sub")
	n.bind(emptyDir+"disk/sub", "volume-subpaths/disk/main/0")
	n.tmpfs(emptyDir + "disk/sub/inner")
	n.write(emptyDir + "disk/sub/inner/file")
	n.tearDown("subpath bind disk/main/0 stays: something else is mounted inside it")
	n.expect(true, emptyDir+"disk/sub/inner/file")
}

func TestAPersistentVolumeIsOnlyUnmounted(t *testing.T) {
	n := newNode(t)
	n.share()
	n.bind(n.data, local+"pv")
	n.bind(local+"pv/sub", "volume-subpaths/pv/main/0")
	n.bind(n.data, "../other/"+local+"pv")
	n.bind(n.data, local+"busy")
	held, err := os.Open(n.path(local + "busy/file"))
	check.Must(t, err)
	defer held.Close()
	n.write(local+"unmounted/file", local+"file")
	n.tearDown("volume busy stays: unmount: device or resource busy", "directory not empty", "not a directory")
	n.expect(false, local+"pv")
	n.expect(true, "../other/"+local+"pv/file", local+"busy/file", local+"unmounted/file", local+"file")
}

func TestALocalVolumeOnAStagedDeviceIsLeftToTheKubelet(t *testing.T) {
	n := newNode(t)
	const staged = "../../plugins/kubernetes.io/local-volume/mounts/disk"
	n.tmpfs(staged)
	n.bind(staged, local+"disk")
	n.tearDown()
	n.expectList("local-volume volume disk (staged) mounted=true ours=false")
}

func TestABindFromThePodsOwnDirectoryDoesNotKeepAnEmptyDir(t *testing.T) {
	for _, shared := range []bool{false, true} {
		n := newNode(t)
		if shared {
			n.share()
		}
		n.write("containers/main/message", "../other/file")
		n.tmpfs(emptyDir + "memory")
		n.tmpfs(secret + "key")
		n.bind("containers/main/message", emptyDir+"disk/termination-log")
		n.bind("containers/main/message", emptyDir+"memory/deep/termination-log")
		n.bind(secret+"key", emptyDir+"disk/key")
		n.bind("../other", emptyDir+"others/bound")
		n.tearDown("volume others stays: something else is mounted inside it")
		n.expectList("empty-dir volume others mounted=true ours=true")
		n.expect(true, "containers/main/message", emptyDir+"others/bound/file")
	}
}

func TestAMountOutsideEveryVolumeIsNamedAndLeft(t *testing.T) {
	n := newNode(t)
	n.bind(n.data, "containers/main")
	n.tearDown()
	n.expectList("mount at containers/main mounted=true ours=false")
}

// Mountinfo is read before the files are deleted, so it cannot be the only guard.
func TestDeletingStopsAtAMountThatMountinfoDidNotShow(t *testing.T) {
	n := newNode(t)
	n.mkdir(emptyDir + "disk")
	pod, err := openPod(n.root, uid)
	check.Must(t, err)
	defer pod.close()
	n.bind(n.data, emptyDir+"disk/late")
	if err := pod.removeAll("volumes", maxDepth); err == nil {
		t.Error("removed a folder with a mount in it")
	}
	if _, err := pod.open(emptyDir + "disk/late"); err == nil || !strings.Contains(err.Error(), "is a mount point") {
		t.Errorf("open = %v", err)
	}
}

func TestAMountOnTheWayIsAnError(t *testing.T) {
	for _, point := range []string{".", "volumes", emptyDir} {
		n := newNode(t)
		n.write(emptyDir + "disk/file")
		n.bind(point, point)
		n.tearDown("is a mount point, which is not entered")
		n.expect(true, emptyDir+"disk/file")
	}
}

func TestAFailedUnmountEndsTheWorkOnThatVolume(t *testing.T) {
	n := newNode(t)
	n.tmpfs(secret + "key")
	n.write(secret+"key/file", emptyDir+"disk/sub/file", emptyDir+"plain/file")
	n.bind(emptyDir+"disk/sub", "volume-subpaths/disk/main/0")
	for _, path := range []string{secret + "key/file", "volume-subpaths/disk/main/0/file"} {
		held, err := os.Open(n.path(path))
		check.Must(t, err)
		defer held.Close()
	}
	n.tearDown("subpath bind disk/main/0 stays: unmount: device or resource busy",
		"volume disk stays: a subpath bind still leads into it", "volume key stays: unmount: device or resource busy")
	n.expect(true, secret+"key/file", emptyDir+"disk/sub/file")
	n.expect(false, emptyDir+"plain")
}

func TestFilesInASubpathFolderAreNeverDeleted(t *testing.T) {
	n := newNode(t)
	n.write("volume-subpaths/pv/main/0/file")
	n.tearDown("directory not empty")
	n.expect(true, "volume-subpaths/pv/main/0/file")
}

func TestNestingIsBounded(t *testing.T) {
	n := newNode(t)
	n.mkdir(emptyDir + "deep" + strings.Repeat("/d", maxDepth))
	n.mkdir(emptyDir + "deeper" + strings.Repeat("/d", maxDepth+1))
	n.tearDown("volume deeper stays: its folders are nested more than")
	n.expect(false, emptyDir+"deep")
}

// A FUSE mount that nobody serves hangs whoever touches it, like a dead NFS mount.
func TestAHungMountIsNotTouched(t *testing.T) {
	n := newNode(t)
	n.needMounts()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("this kernel has no FUSE: %v", err)
	}
	defer device.Close()
	for _, point := range []string{"volumes/kubernetes.io~nfs/dead", emptyDir + "disk/dead", "volume-subpaths/dead/main/0"} {
		n.mkdir(point)
	}
	dead := n.path("volumes/kubernetes.io~nfs/dead")
	check.Must(t, unix.Mount("dead", dead, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd())))
	check.Must(t, unix.Mount(dead, n.path(emptyDir+"disk/dead"), "", unix.MS_BIND, ""))
	check.Must(t, unix.Mount(dead, n.path("volume-subpaths/dead/main/0"), "", unix.MS_BIND, ""))
	n.tearDown("volume disk stays")
	n.expectList("empty-dir volume disk mounted=true ours=true")
}
