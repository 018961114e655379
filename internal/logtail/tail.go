package logtail

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cri-ledger/cri-ledger/state"
)

// openLog opens a regular file inside the pod's log directory. The path is the
// client's word, and a pod that mounts /var/log can put a link in its place.
func openLog(p *state.Pod, path string) (*os.File, error) {
	pod := p.Summary()
	logDir := pod.LogDir
	if logDir == "" { // the pod was adopted. A kubelet's has POD_LOGS/NAMESPACE_NAME_UID/CONTAINER/N.log.
		if above := filepath.Dir(filepath.Dir(path)); filepath.Base(above) == pod.Namespace+"_"+pod.Name+"_"+pod.UID {
			logDir = above
		}
	}
	name, inside := strings.CutPrefix(filepath.Clean(path), filepath.Clean(logDir)+"/")
	if !inside || !filepath.IsAbs(logDir) {
		return nil, fmt.Errorf("%s is not in the pod's log directory", path)
	}
	parent, err := os.OpenRoot(filepath.Dir(filepath.Clean(logDir)))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	root, err := parent.OpenRoot(filepath.Base(logDir)) // which may be a link too
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Opening a device can have effects, and opening a pipe can block.
	found, err := root.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !found.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	log, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if now, err := log.Stat(); err != nil || !os.SameFile(found, now) {
		return nil, errors.Join(fmt.Errorf("%s was replaced", path), log.Close())
	}
	return log, nil
}

// tail returns what the container wrote, out of the last size bytes of a log in CRI's format.
func tail(log *os.File, size int64) ([]byte, error) {
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	from := max(0, info.Size()-size)
	raw, err := io.ReadAll(io.NewSectionReader(log, from, size))
	var text []byte
	for line := range bytes.Lines(raw) {
		// TIME STREAM TAG TEXT, where the tag P marks a line that goes on in the next. The first may be cut.
		if fields := bytes.SplitN(line, []byte(" "), 4); len(fields) == 4 && (string(fields[1]) == "stdout" || string(fields[1]) == "stderr") {
			if line = fields[3]; bytes.HasPrefix(fields[2], []byte("P")) {
				line = bytes.TrimSuffix(line, []byte("\n"))
			}
		} else if from > 0 && text == nil && len(line) < len(raw) {
			line = nil
		}
		text = append(text, line...)
	}
	return text, err
}
