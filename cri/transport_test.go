package cri

import (
	"strings"
	"testing"
)

func TestSocketPath(t *testing.T) {
	for _, endpoint := range []string{"unix:///run/a.sock", "unix:/run/a.sock", "/run/a.sock", "/run//x/../a.sock"} {
		if got, err := SocketPath(endpoint); err != nil || got != "/run/a.sock" {
			t.Errorf("%s: got %q, %v", endpoint, got, err)
		}
	}
	for endpoint, want := range map[string]string{
		"tcp://localhost:1": `scheme "tcp"`, "": "names no socket", "unix://": "names no socket", "/a\x00b": "names no socket",
		"/" + strings.Repeat("x", maxSocketPath): "too long",
	} {
		if _, err := SocketPath(endpoint); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want an error with %q, got %v", endpoint, want, err)
		}
	}
}
