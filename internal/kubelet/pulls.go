package kubelet

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
)

// RecordsPulls reports whether the kubelet may note with whose credentials it pulled each image, as it does from 1.35.
func RecordsPulls(root string) bool {
	_, records := os.Stat(filepath.Join(root, "image_manager"))
	_, pods := os.Stat(filepath.Join(root, "pods"))
	return !os.IsNotExist(records) || pods != nil
}

// MayHaveTokenProvider is false if no credential provider of the running kubelet's is given a pod's service account token.
func MayHaveTokenProvider() (may bool) {
	k := FindSettings("/")
	if k == nil || k.CredentialProviders == "" {
		return k == nil
	}
	err := filepath.WalkDir(k.CredentialProviders, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		may = may || bytes.Contains(text, []byte("tokenAttributes"))
		return err
	})
	return may || err != nil
}
