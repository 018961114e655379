package node

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

const realRunc = "real-runc"

// lacksControllers reports whether the node has a unified hierarchy whose
// controllers the host has given to v1.
func (n *Node) lacksControllers() bool {
	const controllers = cgroupRoot + "/cgroup.controllers"
	return n.Exists(controllers) && !slices.Contains(strings.Fields(n.ReadFile(controllers)), "memory")
}

// useLenientRunc makes Bin/runc one that sets no limits and no OOM score.
// Cgroups are made and removed as usual. It must come before Install(programs.Runc).
func (n *Node) useLenientRunc() {
	n.t.Helper()
	self, err := os.Executable()
	n.Must(err)
	dir, err := programs.Runc.Dir()
	n.Must(err)
	n.Link(filepath.Join(dir, "runc"), realRunc)
	n.Link(self, runcName)
}

func runLenientRunc() error {
	if i := slices.Index(os.Args, "--bundle"); i > 0 {
		if err := dropLimits(filepath.Join(os.Args[i+1], "config.json")); err != nil {
			return err
		}
	}
	return unix.Exec(filepath.Join(Bin, realRunc), os.Args, os.Environ())
}

func dropLimits(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var spec map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&spec); err != nil {
		return err
	}
	process, _ := spec["process"].(map[string]any)
	delete(process, "oomScoreAdj")
	linux, _ := spec["linux"].(map[string]any)
	if resources, ok := linux["resources"].(map[string]any); ok {
		linux["resources"] = map[string]any{"devices": resources["devices"]}
	}
	if text, err = json.Marshal(spec); err != nil {
		return err
	}
	return os.WriteFile(file, text, 0o644)
}
