package integration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// withUnits is a node whose proxy runs as the packages have it.
var withUnits = node.Config{Protected: true, Systemd: true}

const clusterSettings = "kubeconfig: " + node.KubeletKubeconfig + "\n"

// upAsService is UpInCluster with the proxy under its units, and a runtime that can be held.
func upAsService(n *node.Node) {
	n.StartAPIServer()
	n.StartRuntime()
	n.EnableHolds()
	n.InstallService(clusterSettings)
	n.Service().Start()
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig)
}

// play runs one of the stories that share a node. If it fails, it shows what the journal gained meanwhile.
func play(t *testing.T, n *node.Node, name string, story func(*testing.T, *node.Node)) {
	t.Run(name, func(t *testing.T) {
		n := n.With(t)
		before := len(n.Journal())
		defer func() {
			if t.Failed() {
				t.Logf("the proxy in the journal:\n%s", strings.Join(linesWith(n.Journal()[before:], `cri-ledger|"level"`), ""))
			}
		}()
		story(t, n)
	})
}

// linesWith returns the lines that match a pattern.
func linesWith(text, pattern string) []string {
	return regexp.MustCompile(`(?m)^.*(?:`+pattern+`).*\n?`).FindAllString(text, -1)
}
