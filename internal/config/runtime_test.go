package config

import (
	"net"
	"os"
	"path/filepath"
	"testing"
)

func TestFindRuntime(t *testing.T) {
	dir := t.TempDir()
	a, b, link, file := filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "link"), writeFile(t, "")
	usual := []string{file, a, link, b}
	listen := func(path string) {
		listener, err := net.Listen("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
	}

	_, err := Config{}.FindRuntime(usual)
	wantError(t, err, "no runtime", a, b, "runtime-endpoint")

	listen(a)
	if err := os.Symlink(a, link); err != nil {
		t.Fatal(err)
	}
	if got, err := (Config{}).FindRuntime(usual); got != a || err != nil {
		t.Errorf("with one socket under two names: %q, %v", got, err)
	}

	listen(b)
	_, err = Config{}.FindRuntime(usual)
	wantError(t, err, "several", a+", "+b, "runtime-endpoint")

	if got, err := (Config{RuntimeEndpoint: "/not/yet"}).FindRuntime(usual); got != "/not/yet" || err != nil {
		t.Errorf("with an endpoint set: %q, %v", got, err)
	}
}
