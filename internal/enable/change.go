package enable

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// change is one file before and after. Nil is no file.
type change struct {
	Path   string  `json:"path"`
	Before *string `json:"before"`
	After  *string `json:"after"`
}

func read(path string) (*string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return new(string(text)), err
}

func textOf(file *string) string { return *cmp.Or(file, new("")) }

// edit returns what f would make of a file, or nothing if that is what it is.
func edit(path string, f func(text string) (string, error)) ([]change, error) {
	before, err := read(path)
	if err != nil {
		return nil, err
	}
	after, err := f(textOf(before))
	if err != nil {
		return nil, &fs.PathError{Op: "cannot parse", Path: path, Err: err}
	}
	if after == textOf(before) {
		return nil, nil
	}
	return []change{{path, before, &after}}, nil
}

// write returns the change that gives a file this text, or nothing if it has it.
func write(path, text string) ([]change, error) {
	return edit(path, func(string) (string, error) { return text, nil })
}

// remove returns the change that takes a file away, or nothing if there is none.
func remove(path string) ([]change, error) {
	before, err := read(path)
	if before == nil || err != nil {
		return nil, err
	}
	return []change{{Path: path, Before: before}}, nil
}

func (c change) reversed() change { return change{c.Path, c.After, c.Before} }

func (c change) apply() error {
	if c.After != nil {
		return replaceFile(c.Path, []byte(*c.After), 0o644)
	}
	if err := os.Remove(c.Path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// describe gives the lines that go and come.
func (c change) describe() []string {
	lines := []string{"edit " + c.Path}
	if c.After == nil {
		lines[0] = "remove " + c.Path
	}
	before, after := slices.Collect(strings.Lines(textOf(c.Before))), slices.Collect(strings.Lines(textOf(c.After)))
	only := func(sign string, these, others []string) {
		for _, line := range these {
			if !slices.Contains(others, line) {
				lines = append(lines, "  "+sign+" "+strings.TrimRight(line, "\r\n"))
			}
		}
	}
	only("-", before, after)
	only("+", after, before)
	return lines
}

// replaceFile leaves the old file or the new one after a power cut. A link stays a link,
// and a file keeps its owner and mode. mode is for a new one.
func replaceFile(path string, text []byte, mode fs.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return replaceEntry(path, text, mode)
}

func replaceEntry(path string, text []byte, mode fs.FileMode) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	fresh, err := os.CreateTemp(filepath.Dir(path), ".cri-ledger-")
	if err != nil {
		return err
	}
	defer os.Remove(fresh.Name())
	if info, statErr := os.Stat(path); statErr == nil {
		owner := info.Sys().(*syscall.Stat_t)
		mode, err = info.Mode(), fresh.Chown(int(owner.Uid), int(owner.Gid))
	}
	_, writeErr := fresh.Write(text)
	if err = cmp.Or(err, writeErr, fresh.Chmod(mode), fresh.Sync(), fresh.Close()); err != nil {
		return err
	}
	if err := os.Rename(fresh.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}
