package cni

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cri-ledger/cri-ledger/state"
)

// isNamespace fails with fs.ErrNotExist if the path is absent, or is a plain file whose mount has gone.
func isNamespace(path string) error {
	var mount unix.Statfs_t
	if !filepath.IsAbs(path) {
		return fs.ErrInvalid
	}
	if err := unix.Statfs(path, &mount); err != nil || mount.Type == unix.NSFS_MAGIC {
		return err
	}
	return fs.ErrNotExist
}

// LookAtNamespace tells whether the network namespace at path exists, and whether a process is in it.
func LookAtNamespace(path string) (exists, used state.Answer) {
	if err := isNamespace(path); errors.Is(err, fs.ErrNotExist) {
		return state.No, state.No
	} else if err != nil {
		return state.Maybe, state.Maybe
	}
	namespace, err := os.Stat(path)
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*/ns/net") // the pattern is well formed
	if err != nil || len(threads) == 0 {
		return state.Yes, state.Maybe
	}
	used = state.No
	for _, link := range threads {
		switch theirs, err := os.Stat(link); {
		case err == nil && os.SameFile(namespace, theirs):
			return state.Yes, state.Yes
		case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH):
			used = state.Maybe
		}
	}
	return state.Yes, used
}
