package kubelet

import (
	"fmt"
	"strings"
)

// LogLink returns where the kubelet links a container's log once it has started it.
func LogLink(pod, namespace, container, id string) string {
	const longest = 255 - len(".log")
	name := strings.ReplaceAll(fmt.Sprintf("%s_%s_%s-%s", pod, namespace, container, id), "/", "_")
	return "/var/log/containers/" + name[:min(len(name), longest)] + ".log"
}
