package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/advice"
)

// UsualSockets is where containerd, CRI-O and the containerd inside k3s listen.
var UsualSockets = []string{
	"/run/containerd/containerd.sock",
	"/run/crio/crio.sock",
	"/run/k3s/containerd/containerd.sock",
}

// FindRuntime returns the runtime's socket: the one that is set, or else the
// only one among usual that exists. Each of its errors has advice.
func (c Config) FindRuntime(usual []string) (string, error) {
	if c.RuntimeEndpoint != "" {
		return c.RuntimeEndpoint, nil
	}
	var found []string
	var sockets []fs.FileInfo
	for _, path := range usual {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrPermission) {
			return "", advice.With(fmt.Errorf("look for the runtime: %w", err), "run as root")
		}
		if err != nil || info.Mode().Type() != fs.ModeSocket {
			continue
		}
		// One usual path is often a link to another.
		if !slices.ContainsFunc(sockets, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			found, sockets = append(found, path), append(sockets, info)
		}
	}
	switch len(found) {
	case 0:
		return "", advice.With(fmt.Errorf("no runtime has a socket at %s", strings.Join(usual, ", ")), "start one, or set runtime-endpoint")
	case 1:
		return found[0], nil
	}
	return "", advice.With(fmt.Errorf("several runtimes have a socket (%s)", strings.Join(found, ", ")), "set runtime-endpoint to the kubelet's")
}
