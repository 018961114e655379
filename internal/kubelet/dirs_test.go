package kubelet

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

func openDirs(t *testing.T) (dirs *Dirs, pods string) {
	base := t.TempDir()
	check.Must(t, os.MkdirAll(base+"/real/pods/a/volumes", 0o755))
	check.Must(t, os.Symlink("real", base+"/root"))
	dirs, err := OpenDirs(base + "/root")
	check.Must(t, err)
	t.Cleanup(dirs.Close)
	return dirs, base + "/real/pods"
}

func TestLookTellsPresentAbsentAndMadeAnew(t *testing.T) {
	dirs, pods := openDirs(t)
	first := dirs.Look("a")
	if first.Pods.Inode == 0 || first.Pod.Inode == 0 || first.Pod == first.Pods {
		t.Fatalf("Look = %+v", first)
	}
	check.Must(t, os.Mkdir(pods+"/a/containers", 0o755))
	if got := dirs.Look("a"); got != first {
		t.Errorf("Look = %+v after a change inside; want %+v", got, first)
	}
	check.Must(t, os.Rename(pods+"/a", pods+"/b"))
	if got := dirs.Look("a"); got != (state.Dir{Pods: first.Pods}) {
		t.Errorf("Look = %+v for an absent pod", got)
	}
	check.Must(t, os.Mkdir(pods+"/a", 0o755))
	if got := dirs.Look("a"); got.Pods != first.Pods || got.Pod == first.Pod || got.Pod.Inode == 0 {
		t.Errorf("Look = %+v for a new directory; the old one was %+v", got, first)
	}
}

func TestADoubtfulLookProvesNothing(t *testing.T) {
	dirs, pods := openDirs(t)
	check.Must(t, os.Symlink("a", pods+"/link"))
	check.Must(t, os.Symlink("absent", pods+"/dangling"))
	check.Must(t, os.WriteFile(pods+"/file", nil, 0o644))
	for _, uid := range []string{"link", "dangling", "file", "", ".", "..", "/", "a/volumes", "a\x00", strings.Repeat("x", 300)} {
		if got := dirs.Look(uid); got != (state.Dir{}) {
			t.Errorf("Look(%q) = %+v", uid, got)
		}
	}

	check.Must(t, os.RemoveAll(pods))
	check.Must(t, os.Mkdir(pods, 0o755))
	if got := dirs.Look("a"); got != (state.Dir{}) {
		t.Errorf("Look = %+v in a directory that has been replaced", got)
	}
}

func TestAWrongRootIsReported(t *testing.T) {
	root := t.TempDir()
	dirs, err := OpenDirs(root)
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), root+"/pods") {
		t.Errorf("OpenDirs = %v", err)
	}
	if got := dirs.Look("a"); got != (state.Dir{}) {
		t.Errorf("Look = %+v", got)
	}
	dirs.Close()
}
