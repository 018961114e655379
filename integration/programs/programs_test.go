package programs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// script is a source of a program that prints a version. With none it fails halfway.
type script struct {
	version  string
	installs *int
}

func (s script) String() string { return "script " + s.version }
func (script) Available() bool  { return true }

func (s script) Install(dir string) (string, error) {
	*s.installs++
	err := os.WriteFile(filepath.Join(dir, "widget"), []byte("#!/bin/sh\necho "+s.version), 0o755)
	if s.version == "" {
		err = errors.New("cut off")
	}
	return dir, err
}

func TestDir(t *testing.T) {
	for _, c := range []struct {
		name, onPath string
		sources      []string
		wantInstalls int
		wantError    string
	}{
		{name: "PATH has a fit", onPath: "v2", sources: []string{"v2"}},
		{name: "PATH has another version", onPath: "v1", sources: []string{"v2"}, wantInstalls: 1},
		{name: "the first source fails", onPath: "v1", sources: []string{"", "v2"}, wantInstalls: 2},
		{name: "half an install is not kept", onPath: "v1", sources: []string{""}, wantInstalls: 2, wantError: "cut off"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := t.TempDir()
			t.Setenv("PATH", path)
			t.Setenv("XDG_CACHE_HOME", t.TempDir())
			if _, err := (script{c.onPath, new(int)}).Install(path); err != nil {
				t.Fatal(err)
			}
			installs := 0
			tool := Tool{Name: "widget", Programs: []string{"widget"}, Fits: Prints("v2")}
			for _, version := range c.sources {
				tool.Sources = append(tool.Sources, script{version, &installs})
			}

			// The second look is that of a later process.
			for range 2 {
				clear(found)
				dir, err := tool.Dir()
				if c.wantError != "" {
					if err == nil || !strings.Contains(err.Error(), c.wantError) {
						t.Errorf("error is %v, want %q", err, c.wantError)
					}
				} else if err != nil || !tool.fits(dir) {
					t.Errorf("got %q, %v; want a folder with a fit", dir, err)
				}
			}
			if installs != c.wantInstalls {
				t.Errorf("%d installs, want %d", installs, c.wantInstalls)
			}
		})
	}
}
