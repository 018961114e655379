package doctor

import (
	"context"
	"os"
	"strings"

	pods "github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// Dependence says how a kubelet depends on the proxy, now or at its next
// start. It is empty if none does.
func (n Node) Dependence(ctx context.Context) string {
	if file := n.fileNamingProxy(); file != "" {
		return file + " points the kubelet at the proxy"
	}
	if k := pods.FindSettings(n.Root); k != nil && n.IsProxy(k.Endpoint) {
		return "the running kubelet's endpoint is " + k.Endpoint
	}
	if n.SeesKubelet(ctx, n.Patience) {
		return "a kubelet is calling the proxy"
	}
	return ""
}

func (n Node) fileNamingProxy() string {
	for _, file := range pods.UsualFiles(n.Root) {
		if n.NamesProxy(file) {
			return file
		}
	}
	return ""
}

// NamesProxy reports whether a file has the proxy's socket in it, outside comments.
func (n Node) NamesProxy(file string) bool {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if strings.Contains(line, n.Config.Listen) || strings.Contains(line, n.CRIOLink()) {
			return true
		}
	}
	return false
}
