package enable

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
)

// The backup has the kubelet's own files as they were before and after an edit.
func (n Node) backupFile() string {
	return filepath.Join(filepath.Dir(n.ConfigFile), "kubelet-backup.json")
}

// withBackup returns the steps that save the files, and then edit them.
func (n Node) withBackup(edits []change) ([]step, error) {
	if len(edits) == 0 {
		return nil, nil
	}
	for _, c := range edits {
		if textOf(c.Before) != strings.ToValidUTF8(textOf(c.Before), "") { // JSON would not give it back
			return nil, fmt.Errorf("cannot parse %s: it is not UTF-8", c.Path)
		}
	}
	before, err := read(n.backupFile())
	text, _ := json.MarshalIndent(edits, "", "  ") // strings always encode
	save := changeStep(change{n.backupFile(), before, new(string(text))})
	save.what = []string{"save the kubelet's files in " + n.backupFile()}
	save.do = func(context.Context) error { return replaceFile(n.backupFile(), text, 0o600) }
	return append([]step{save}, changeSteps(edits)...), err
}

// readBackup returns the changes that restore each file which is as it was left, and the other files.
func (n Node) readBackup() (restores []change, edited []string, _ error) {
	text, err := read(n.backupFile())
	if err != nil || text == nil {
		return nil, nil, err
	}
	var edits []change
	if err := json.Unmarshal([]byte(*text), &edits); err != nil {
		return nil, nil, fmt.Errorf("%s is damaged; delete it to go on without it: %w", n.backupFile(), err)
	}
	for _, c := range edits {
		if now, err := read(c.Path); err == nil && now != nil && *now == textOf(c.After) {
			restores = append(restores, c.reversed())
		} else {
			edited = append(edited, c.Path)
		}
	}
	return restores, edited, nil
}

// dropBackup returns the step that removes it, if there is one.
func (n Node) dropBackup() ([]step, error) {
	removal, err := remove(n.backupFile())
	return silentSteps(removal), err
}
