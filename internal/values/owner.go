package values

import (
	"fmt"
	"path"
	"strings"
)

// Owner is a pattern for a pod's controller. The empty one matches every pod.
type Owner string

// ParseOwner takes KIND/NAME as kubectl's users write it, or NAME. A * stands for any part of a name.
func ParseOwner(text string) (Owner, error) {
	if text == "" {
		return "", nil
	}
	kind, name, hasKind := strings.Cut(text, "/")
	if !hasKind {
		kind, name = "*", text
	}
	pattern := plainOwner(kind, name)
	if _, err := path.Match(pattern, ""); err != nil || kind == "" || name == "" || strings.Contains(name, "/") {
		return "", fmt.Errorf("%q is not KIND/NAME or NAME, such as Job/backup or 'backup-*'", text)
	}
	if child := map[string]string{"cronjob/": "Job", "deployment/": "ReplicaSet"}[plainOwner(kind, "")]; child != "" {
		return "", fmt.Errorf("a %s owns no pod itself; try '%s/%s-*'", kind, child, name)
	}
	return Owner(pattern), nil
}

// Matches takes a pod's controller as KIND/NAME.
func (o Owner) Matches(owner string) bool {
	kind, name, known := strings.Cut(owner, "/")
	matched, _ := path.Match(string(o), plainOwner(kind, name)) // a bad pattern matches nothing
	return o == "" || known && matched
}

// plainOwner spells Job, jobs and job.batch alike.
func plainOwner(kind, name string) string {
	kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
	return strings.TrimRight(kind, "s") + "/" + name
}
