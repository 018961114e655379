package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// kubeletFiles is where kubeadm, k3s and hand-made units keep a kubelet's endpoint.
var kubeletFiles = []string{
	"/etc/default/kubelet",
	"/etc/sysconfig/kubelet",
	"/etc/systemd/system/kubelet.service",
	"/etc/systemd/system/kubelet.service.d/*.conf",
	"/var/lib/kubelet/kubeadm-flags.env",
	"/var/lib/kubelet/config.yaml",
	"/var/lib/kubelet/instance-config.yaml",
	"/etc/systemd/system/k3s*.service",
	"/etc/rancher/k3s/config.yaml",
	"/etc/rancher/k3s/config.yaml.d/*.yaml",
}

// Dependence says how a kubelet depends on the proxy, now or at its next
// start. It is empty if none does.
func (n Node) Dependence(ctx context.Context) string {
	for _, pattern := range kubeletFiles {
		files, _ := filepath.Glob(filepath.Join(n.Root, pattern)) // the patterns are well formed
		for _, file := range files {
			if n.namesProxy(file) {
				return fmt.Sprintf("%s points the kubelet at the proxy", file)
			}
		}
	}
	if k := findKubelet(n.Root); k != nil && n.isProxy(k.Endpoint) {
		return "the running kubelet's endpoint is " + k.Endpoint
	}
	if n.seesKubelet(ctx, n.Patience) {
		return "a kubelet is calling the proxy"
	}
	return ""
}

func (n Node) namesProxy(file string) bool {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if strings.Contains(line, n.Config.Listen) || strings.Contains(line, n.crioLink()) {
			return true
		}
	}
	return false
}
