// Package programs finds or installs the programs that the test node and the
// build need. A tool comes from PATH if it fits, and else from the first of its
// sources that works, into a cache outside the checkout.
package programs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Tool is a set of programs that are installed together, in one folder.
type Tool struct {
	// Name is unique to the tool and its version. It names a folder of the cache.
	Name     string
	Programs []string
	// Fits judges a copy of the first program that is not from a pinned source.
	// If it is nil, any copy will do.
	Fits func(path string) bool
	// Folders are searched after PATH.
	Folders []string
	// Sources are tried in order.
	Sources []Source
}

// A Source is one way to install a tool.
type Source interface {
	fmt.Stringer
	// Available reports whether this machine has the means to use the source.
	Available() bool
	// Install fills the empty folder dir, and returns where the programs are.
	Install(dir string) (string, error)
}

// Prints returns a Tool.Fits that runs the program and looks for pattern in its output.
func Prints(pattern string, args ...string) func(string) bool {
	return func(path string) bool {
		out, err := exec.Command(path, args...).CombinedOutput()
		return err == nil && regexp.MustCompile(pattern).Match(out)
	}
}

var (
	foundMu sync.Mutex
	found   = map[string]string{}
)

// Dir returns the folder that holds the tool's programs. If they have to be
// installed, it shows progress on standard error.
func (t Tool) Dir() (string, error) {
	foundMu.Lock()
	defer foundMu.Unlock()
	if dir, ok := found[t.Name]; ok {
		return dir, nil
	}
	for _, dir := range slices.Concat(filepath.SplitList(os.Getenv("PATH")), t.Folders) {
		if filepath.IsAbs(dir) && t.isIn(dir) && t.fits(dir) {
			found[t.Name] = dir
			return dir, nil
		}
	}
	dir, err := t.cached()
	if err != nil {
		return "", fmt.Errorf("get %s: %w", t.Name, err)
	}
	found[t.Name] = dir
	return dir, nil
}

func (t Tool) isIn(dir string) bool {
	for _, program := range t.Programs {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err != nil {
			return false
		}
	}
	return true
}

func (t Tool) fits(dir string) bool {
	return t.Fits == nil || t.Fits(filepath.Join(dir, t.Programs[0]))
}

// cached installs the tool unless the cache has it. The link "ready" is made
// last, so an interrupted install is begun again.
func (t Tool) cached() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	home := filepath.Join(cache, "cri-ledger", t.Name)
	if err := os.MkdirAll(filepath.Dir(home), 0o755); err != nil {
		return "", err
	}
	lock, err := Lock(home+".lock", "another process is installing "+t.Name)
	if err != nil {
		return "", err
	}
	defer lock.Close()

	ready := filepath.Join(home, "ready")
	if dir, err := os.Readlink(ready); err == nil && t.isIn(dir) {
		return dir, nil
	}
	failures := []error{fmt.Errorf("no folder of PATH has a fitting %v, and no source could supply it", t.Programs)}
	for _, source := range t.Sources {
		if !source.Available() {
			continue
		}
		dir, err := t.install(source, home)
		if err == nil {
			return dir, os.Symlink(dir, ready)
		}
		failures = append(failures, fmt.Errorf("%s: %w", source, err))
	}
	return "", errors.Join(failures...)
}

func (t Tool) install(source Source, home string) (string, error) {
	defer progress(fmt.Sprintf("installing %s from %s", t.Name, source))()
	if err := errors.Join(os.RemoveAll(home), os.Mkdir(home, 0o755)); err != nil {
		return "", err
	}
	dir, err := source.Install(home)
	// Debian has whichever version its release has. Other sources are pinned.
	_, unpinned := source.(Debian)
	if err == nil && (!t.isIn(dir) || unpinned && !t.fits(dir)) {
		err = errors.New("what it has does not fit")
	}
	return dir, err
}

// progress prints what is going on, and a dot now and then until done is called.
func progress(what string) (done func()) {
	fmt.Fprint(os.Stderr, what, " ")
	start, stop := time.Now(), make(chan struct{})
	var dots sync.WaitGroup
	dots.Go(func() {
		for {
			select {
			case <-time.After(5 * time.Second):
				fmt.Fprint(os.Stderr, ".")
			case <-stop:
				return
			}
		}
	})
	return func() {
		close(stop)
		dots.Wait()
		fmt.Fprintf(os.Stderr, "(%s)\n", time.Since(start).Round(time.Second))
	}
}

// Lock takes an exclusive lock on the file at path, which lasts until the
// returned file is closed. If it has to wait, it says why on standard error.
func Lock(path, why string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		return file, nil
	}
	defer progress("waiting: " + why)()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}
