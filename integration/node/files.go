package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"
)

// Path returns the path by which the driver reaches a file of the node, until
// the next reboot. An absolute symlink on the way would lead back to the host.
func (n *Node) Path(elem ...string) string {
	return filepath.Join(n.proc("root"), filepath.Join(elem...))
}

// Exists reports whether the node has a file at path.
func (n *Node) Exists(path string) bool {
	_, err := os.Lstat(n.Path(path))
	return err == nil
}

// ReadFile returns a file of the node, or nothing if there is none.
func (n *Node) ReadFile(path string) string {
	n.t.Helper()
	text, err := os.ReadFile(n.Path(path))
	if !errors.Is(err, os.ErrNotExist) {
		n.Must(err)
	}
	return string(text)
}

// WriteFile makes or replaces a file in one step, and makes its folders.
func (n *Node) WriteFile(path, text string) {
	n.t.Helper()
	n.write(path, text, 0o644)
}

// WriteProgram is WriteFile for a file that can be run.
func (n *Node) WriteProgram(path, text string) {
	n.t.Helper()
	n.write(path, text, 0o755)
}

func (n *Node) write(path, text string, mode os.FileMode) {
	n.t.Helper()
	dir, name := filepath.Split(n.Path(path))
	// The kubelet passes over a manifest whose name begins with a dot.
	aside := filepath.Join(dir, "."+name)
	n.Must(os.MkdirAll(dir, 0o755))
	n.Must(os.WriteFile(aside, []byte(text), mode))
	n.Must(os.Rename(aside, n.Path(path)))
}

// WriteYAML is WriteFile for a value that has JSON tags.
func (n *Node) WriteYAML(path string, value any) {
	n.t.Helper()
	text, err := yaml.Marshal(value)
	n.Must(err)
	n.WriteFile(path, string(text))
}

// passDevice gives the node a device of the host, or says why the host has none.
func (n *Node) passDevice(path string) error {
	n.t.Helper()
	var host unix.Stat_t
	if err := unix.Stat(path, &host); err != nil {
		return &os.PathError{Op: "stat", Path: path, Err: err}
	}
	n.Must(unix.Mknod(n.Path(path), host.Mode, int(host.Rdev)))
	return nil
}

// Log returns all that a daemon has printed, across restarts and reboots.
func (n *Node) Log(name string) string {
	n.t.Helper()
	return n.ReadFile("/var/log/" + name + ".log")
}

func (n *Node) printLogs() {
	const tailLines, lineWidth = 25, 400
	files, _ := filepath.Glob(filepath.Join(n.disk, "log", "*.log")) // the pattern is sound
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil || len(text) == 0 {
			continue
		}
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		lines = lines[max(0, len(lines)-tailLines):]
		for i, line := range lines {
			lines[i] = line[:min(len(line), lineWidth)]
		}
		n.t.Logf("the end of %s (KEEP_LOGS=DIR keeps it all):\n%s", filepath.Base(file), strings.Join(lines, "\n"))
	}
}

// keepLogs copies the node's /var/log to a new folder under $KEEP_LOGS, if that is set.
func (n *Node) keepLogs() {
	dir := os.Getenv("KEEP_LOGS")
	if dir == "" {
		return
	}
	kept := filepath.Join(dir, filepath.Base(n.disk))
	if err := os.CopyFS(kept, os.DirFS(filepath.Join(n.disk, "log"))); err != nil {
		n.t.Logf("keep the logs: %v", err)
	}
	n.t.Logf("the logs are in %s", kept)
}
