package cgroups

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/cgroups"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// The hierarchies here are plain folders: a real one, even if it is mounted in
// a private namespace, is the whole machine's.
func TestMain(m *testing.M) {
	cgroups.TestMode = true
	os.Exit(m.Run())
}

type node struct {
	*Tree
	t    *testing.T
	root string
}

// newNode makes a hybrid tree that has each of paths in every hierarchy.
func newNode(t *testing.T, paths ...string) node {
	root := t.TempDir()
	tree, err := newTree(root, []*mountinfo.Info{
		{Minor: 1, FSType: "cgroup", Mountpoint: root + "/memory"},
		{Minor: 2, FSType: "cgroup", Mountpoint: root + "/unheard-of"},
		{Minor: 3, FSType: "cgroup2", Mountpoint: root + "/unified"},
	})
	check.Must(t, err)
	for _, hierarchy := range tree.hierarchies {
		for _, path := range paths {
			check.Must(t, os.MkdirAll(hierarchy+path, 0o755))
		}
	}
	return node{tree, t, root}
}

// procs sets the processes of one cgroup in one hierarchy.
func (n node) procs(dir, pids string) {
	check.Must(n.t, os.WriteFile(filepath.Join(n.root, dir, "cgroup.procs"), []byte(pids), 0o644))
}

// expectKept checks that Remove gives the reason, and touches no hierarchy.
func (n node) expectKept(path, uid, reason string) {
	n.t.Helper()
	before := n.folders(path)
	if err := n.Remove(n.t.Context(), path, uid); err == nil || !strings.Contains(err.Error(), reason) {
		n.t.Errorf("Remove(%q, %q) = %v; want %q", path, uid, err, reason)
	}
	if diff := cmp.Diff(before, n.folders(path)); diff != "" {
		n.t.Errorf("Remove(%q, %q) removed folders:\n%s", path, uid, diff)
	}
}

func TestLayouts(t *testing.T) {
	v1 := func(minor int, at string) *mountinfo.Info {
		return &mountinfo.Info{Minor: minor, FSType: "cgroup", Mountpoint: at}
	}
	v2 := func(at string) *mountinfo.Info { return &mountinfo.Info{FSType: "cgroup2", Mountpoint: at} }
	for _, c := range []struct {
		mounts []*mountinfo.Info
		want   string
	}{
		{[]*mountinfo.Info{v1(1, "/cg/cpu"), v1(2, "/cg/odd"), v2("/cg2")}, "v1 /cg/cpu /cg/odd"},
		{[]*mountinfo.Info{v1(1, "/cg/cpu"), v1(1, "/cg/cpu"), v1(1, "/cg/cpu/kubelet")}, "v1 /cg/cpu"},
		{[]*mountinfo.Info{v1(1, "/cg/cpu"), v2("/cg/unified")}, "hybrid /cg/cpu /cg/unified"},
		{[]*mountinfo.Info{v2("/cg"), v2("/run/cni/cgroup")}, "v2 /cg"},
		{[]*mountinfo.Info{v2("/cg"), v1(1, "/cg/net_cls")}, "v2 /cg /cg/net_cls"},
	} {
		tree, err := newTree("/cg", c.mounts)
		check.Must(t, err)
		if got := tree.Layout() + " " + strings.Join(tree.hierarchies, " "); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestOpenNeedsAHierarchy(t *testing.T) {
	for _, root := range []string{t.TempDir(), t.TempDir() + "/missing"} {
		if _, err := Open(root); err == nil || !strings.Contains(err.Error(), root) {
			t.Errorf("Open(%q) = %v; want an error that names the root", root, err)
		}
	}
}

func TestRemoveClearsEveryHierarchyAndNothingElse(t *testing.T) {
	for path, sibling := range map[string]string{
		"/kubepods/burstable/poda-b":            "/kubepods/burstable/poda-bc",
		"/kubepods.slice/kubepods-poda_b.slice": "/kubepods.slice/kubepods-poda_bc.slice",
	} {
		n := newNode(t, path+"/container/inner", sibling)
		check.Must(t, os.RemoveAll(n.root+"/memory"+path))
		if !n.Exists(path) {
			t.Errorf("%s is in two hierarchies, but does not exist", path)
		}
		for range 2 {
			check.Must(t, n.Remove(t.Context(), path, "a-b"))
		}
		if n.Exists(path) || len(n.folders(sibling)) != 3 {
			t.Errorf("left are %v and %v; want just the sibling, three times", n.folders(path), n.folders(sibling))
		}
	}
}

func TestAProcessInOneHierarchyKeepsThemAll(t *testing.T) {
	n := newNode(t, "/kubepods/poda/container")
	n.procs("unified/kubepods/poda", "")
	if found, err := n.Occupied("/kubepods/poda"); found != nil || err != nil {
		t.Errorf("Occupied = %v, %v with no process", found, err)
	}
	n.procs("unified/kubepods/poda/container", "42\n")
	for path, want := range map[string]string{"/kubepods/poda": "./container", "/": "./kubepods/poda/container"} {
		if found, err := n.Occupied(path); strings.Join(found, " ") != want || err != nil {
			t.Errorf("Occupied(%s) = %v, %v with a process in a child", path, found, err)
		}
	}
	n.expectKept("/kubepods/poda", "a", "still has a process in it")
}

func TestRemoveLeavesWhatItDoubts(t *testing.T) {
	n := newNode(t, "/kubepods/poda", "/kubepods/podb", "/shared")
	n.expectKept("/shared", "a", "not named for this pod")
	n.expectKept("/kubepods/podb", "a", "not named for this pod")
	n.expectKept("/kubepods/poda", "", "not named for this pod")
	for _, path := range []string{"", "/", "/shared/../kubepods/poda", "kubepods/poda"} {
		n.expectKept(path, "a", "names no cgroup")
	}

	check.Must(t, os.MkdirAll(n.root+"/unified/kubepods/poda/x/podc", 0o755))
	n.expectKept("/kubepods/poda", "a", `the cgroup of pod "c" is nested in it`)

	n.procs("unified/kubepods/podb", "unreadable\n")
	n.expectKept("/kubepods/podb", "b", "look for processes")

	check.Must(t, n.Remove(t.Context(), "/absent", "a"))
}

func TestRemoveStopsWhenCancelled(t *testing.T) {
	n := newNode(t, "/kubepods/poda")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := n.Remove(ctx, "/kubepods/poda", "a"); !errors.Is(err, context.Canceled) || !n.Exists("/kubepods/poda") {
		t.Errorf("Remove = %v, and left %v", err, n.folders("/kubepods/poda"))
	}
}

func TestPodsFindsTheKubeletsLayoutOnly(t *testing.T) {
	n := newNode(t,
		"/kubepods/poda-1/kubepods/podnested",
		"/kubepods/burstable/podb",
		"/custom/root/kubepods/besteffort/podb",
		"/kubepods.slice/kubepods-podc_1.slice",
		"/k.slice/k-kubepods.slice/k-kubepods-burstable.slice/k-kubepods-burstable-podd.slice",
		"/kubepods/other/podstray",
		"/podruntime/kubelet",
		"/burstable/podstray",
		"/system.slice/docker-1.scope/kubepods/podguest",
		"/docker/"+strings.Repeat("0f", 32)+"/kubepods/podguest",
	)
	check.Must(t, os.Mkdir(n.root+"/unheard-of/kubepods/pode", 0o755))
	got, err := n.Pods()
	check.Must(t, err)
	if diff := cmp.Diff(map[string][]string{
		"a-1": {"/kubepods/poda-1"},
		"b":   {"/custom/root/kubepods/besteffort/podb", "/kubepods/burstable/podb"},
		"c-1": {"/kubepods.slice/kubepods-podc_1.slice"},
		"d":   {"/k.slice/k-kubepods.slice/k-kubepods-burstable.slice/k-kubepods-burstable-podd.slice"},
		"e":   {"/kubepods/pode"},
	}, got); diff != "" {
		t.Error(diff)
	}
}
