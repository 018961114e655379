package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// Image is busybox, or where that cannot be had a few of the host's programs.
// It runs Forever by default, and is the pause image too.
const Image = registryHost + "/busybox:1"

// Forever is a script that runs until SIGTERM, and then succeeds.
const Forever = "trap 'exit 0' TERM; sleep 2147483647 & wait"

type tarEntry struct {
	tar.Header
	body []byte
}

func (n *Node) tarCopy(name, from string) tarEntry {
	n.t.Helper()
	body, err := os.ReadFile(from)
	n.Must(err)
	return tarFile(name, body)
}

func tarFile(name string, body []byte) tarEntry {
	return tarEntry{tar.Header{Name: name, Mode: 0o755, Size: int64(len(body))}, body}
}

// imageBlobs returns the one layer of Image, and its configuration.
func (n *Node) imageBlobs(more ...tarEntry) (layer, config []byte) {
	n.t.Helper()
	layer = n.tar(append([]tarEntry{
		{Header: tar.Header{Name: "bin/", Mode: 0o755}},
		{Header: tar.Header{Name: "tmp/", Mode: 0o1777}},
	}, append(n.imagePrograms(), more...)...)...)
	return layer, fmt.Appendf(nil, `{"architecture": %q, "os": "linux",
		"rootfs": {"type": "layers", "diff_ids": [%q]},
		"config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", %q]}}`, runtime.GOARCH, digest(layer), Forever)
}

func digest(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }

// writeImage writes Image under a name as a Docker archive, and returns its path in the node.
func (n *Node) writeImage(name string, more ...tarEntry) string {
	n.t.Helper()
	layer, config := n.imageBlobs(more...)
	const archive = "/var/lib/tmp/image.tar"
	n.WriteFile(archive, string(n.tar(
		tarFile("layer.tar", layer),
		tarFile("config.json", config),
		tarFile("manifest.json", fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name)),
	)))
	return archive
}

// LoadLargeImage gives the runtime an image of its own, which is Image and so many more bytes.
func (n *Node) LoadLargeImage(name string, size int) {
	n.t.Helper()
	n.runtime.load(n, n.writeImage(name, tarFile("ballast", make([]byte, size))), name)
}

func (n *Node) imagePrograms() []tarEntry {
	n.t.Helper()
	dir, err := programs.Busybox.Dir()
	if err != nil {
		n.t.Logf("the image gets the host's own programs: %v", err)
		return n.borrow("sh", "cat", "chroot", "hostname", "ln", "sleep", "tee", "touch", "wc")
	}
	busybox := filepath.Join(dir, "busybox")
	entries := []tarEntry{n.tarCopy("bin/busybox", busybox)}
	for applet := range strings.FieldsSeq(n.Run(busybox, "--list")) {
		if applet != "busybox" {
			entries = append(entries, tarEntry{Header: tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}})
		}
	}
	return entries
}

// borrow returns programs of the host, with their libraries.
func (n *Node) borrow(names ...string) (entries []tarEntry) {
	n.t.Helper()
	libraries := map[string]bool{}
	for _, name := range names {
		path, err := exec.LookPath(name)
		n.Must(err)
		entries = append(entries, n.tarCopy("bin/"+name, path))
		for word := range strings.FieldsSeq(n.Run("ldd", path)) {
			if filepath.IsAbs(word) && !libraries[word] {
				libraries[word] = true
				entries = append(entries, n.tarCopy(word[1:], word))
			}
		}
	}
	return entries
}

func (n *Node) tar(entries ...tarEntry) []byte {
	n.t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		n.Must(w.WriteHeader(&entry.Header))
		_, err := w.Write(entry.body)
		n.Must(err)
	}
	n.Must(w.Close())
	return out.Bytes()
}
