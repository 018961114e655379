package cgroups

import (
	"fmt"
	"regexp"
	"slices"
)

// containerName matches the cgroup of a container or a login session.
var containerName = regexp.MustCompile(`[0-9a-f]{64}$|\.scope$`)

// Pods returns the paths of the pod cgroups in the kubelet's layout, by UID:
// those directly under a kubepods cgroup or one of its QoS classes, under any
// cgroup root. It enters no pod and no container, as the pods in there are
// another kubelet's.
//
// A slice's name spells both dashes and underscores as underscores, and the UID
// given for it has dashes. NamedFor tells whether a path may be another UID's.
func (t *Tree) Pods() (map[string][]string, error) {
	pods := map[string][]string{}
	for _, hierarchy := range t.hierarchies {
		if err := findPods(hierarchy, "", false, pods); err != nil {
			return nil, fmt.Errorf("list pod cgroups: %w", err)
		}
	}
	return pods, nil
}

func findPods(hierarchy, parent string, inKubepods bool, pods map[string][]string) error {
	names, err := children(hierarchy + parent)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := parent + "/" + name
		uid, isPod := podUID(name)
		switch {
		case inKubepods && isPod:
			if !slices.Contains(pods[uid], path) {
				pods[uid] = append(pods[uid], path)
			}
		case isLevel(name, "kubepods"), inKubepods && (isLevel(name, "burstable") || isLevel(name, "besteffort")):
			err = findPods(hierarchy, path, true, pods)
		case !inKubepods && !containerName.MatchString(name):
			err = findPods(hierarchy, path, false, pods)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
