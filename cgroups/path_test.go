package cgroups

import (
	"path/filepath"
	"strings"
	"testing"
)

var parents = map[string]string{ // an empty path: the parent is refused
	"/kubepods/burstable/poda-b":      "/kubepods/burstable/poda-b",
	"kubepods//poda/":                 "/kubepods/poda",
	"/shared":                         "/shared",
	"kubepods-burstable-poda_b.slice": "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice",
	"/kubepods-poda.slice":            "/kubepods.slice/kubepods-poda.slice",
	"system.slice":                    "/system.slice",

	"/kubepods.slice/kubepods-poda.slice": "/kubepods.slice/kubepods-poda.slice",

	"": "", "/": "", "//": "", ".": "", "..": "", "/kubepods/../poda": "", "/kubepods/./poda": "", "/a\x00b": "",
	"-.slice": "", ".slice": "", "a--b.slice": "", "-a.slice": "",
}

func TestPath(t *testing.T) {
	for parent, want := range parents {
		if got, ok := Path(parent); got != want || ok != (want != "") {
			t.Errorf("Path(%q) = %q, %v; want %q", parent, got, ok, want)
		}
	}
}

func TestNamedFor(t *testing.T) {
	for _, c := range []struct {
		path, uid string
		want      bool
	}{
		{"/kubepods/poda-b", "a-b", true},
		{"/kubepods.slice/kubepods-poda_b.slice", "a-b", true},
		{"/kubepods.slice/kubepods-poda_b.slice", "a_b", true},
		{"/kubepods/poda-b", "a", false},
		{"/kubepods/xpoda", "a", false},
		{"/kubepods/poda/container", "a", false},
		{"/kubepods.slice/kubepods-poda-b.slice", "a-b", false},
		{"/kubepods.slice", "s", false},
		{"/kubepods/pod", "", false},
		{"/kubepods/pod..", "..", false},
		{"/kubepods/poda/b", "a/b", false},
	} {
		if got := NamedFor(c.path, c.uid); got != c.want {
			t.Errorf("NamedFor(%q, %q) = %v", c.path, c.uid, got)
		}
	}
}

func TestOnlyASliceInItsPlaceIsAUnit(t *testing.T) {
	for path, want := range map[string]bool{
		"/kubepods.slice/kubepods-poda.slice":        true,
		"/nested/kubepods.slice/kubepods-poda.slice": false,
		"/kubepods/poda": false,
	} {
		if got := isSlice(path); got != want {
			t.Errorf("isSlice(%q) = %v", path, got)
		}
	}
}

func FuzzPath(f *testing.F) {
	for parent := range parents {
		f.Add(parent, "a-b")
		f.Add("/kubepods/pod"+parent, parent)
	}
	f.Fuzz(func(t *testing.T, parent, uid string) {
		path, ok := Path(parent)
		if !ok {
			return
		}
		if !filepath.IsAbs(path) || path == "/" || filepath.Clean(path) != path || strings.ContainsRune(path, 0) {
			t.Errorf("Path(%q) = %q, which is not a clean path below the root", parent, path)
		}
		if again, _ := Path(path); again != path {
			t.Errorf("Path(%q) = %q, but Path of that is %q", parent, path, again)
		}
		if found, ok := podUID(leaf(path)); ok && !NamedFor(path, found) {
			t.Errorf("%q gives the UID %q, but is not named for it", path, found)
		}
		if NamedFor(path, uid) && (!filepath.IsLocal(uid) || filepath.Base(uid) != uid) {
			t.Errorf("%q is named for %q, which is not one path element", path, uid)
		}
	})
}
