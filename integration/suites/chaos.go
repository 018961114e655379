package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// lifecycleSpecs matches upstream's specs on the order of containers, and on their hooks.
const lifecycleSpecs = `Containers Lifecycle|Container Lifecycle Hook|Lifecycle [Ss]leep`

// e2eInChaos has the proxy under its packaged units on both sides, and kills and reloads it on one.
var e2eInChaos = suite{
	name:    "e2e-chaos",
	systemd: true,
	chaos:   true,
	tools:   e2e.tools,
	images:  e2e.images,
	phases: []phase{
		{name: "parallel", labels: "!Serial && " + notStandalone, procs: 12, focus: []string{lifecycleSpecs}},
		{name: "serial", labels: "Serial && " + notStandalone, procs: 1, focus: []string{lifecycleSpecs}},
	},
	skips:   e2e.skips,
	minimum: 140,
	prepare: func(n *node.Node, p phase, ginkgo []string) []string {
		startE2ERuntime(n)
		n.InstallService("kubelet-root: " + node.KubeletRoot + "\n")
		n.Service().Start()
		return e2eCommand(n, p, ginkgo)
	},
}

// A process lives for shortestLife, and up to lifeSpread more. With two reloads after each two
// kills, five kills then take more than 20 seconds, within which they would be a crash loop.
const shortestLife, lifeSpread = 3 * time.Second, 2 * time.Second

// disturb kills and reloads the proxy until the suite has ended. Each kind of fault follows each.
func disturb(t node.T, n *node.Node, title string, ended <-chan struct{}) {
	var kills, reloads int
	for {
		select {
		case <-ended:
			log.Printf("%s: %d kills and %d reloads of the proxy", title, kills, reloads)
			if kills == 0 || reloads == 0 {
				t.Fatalf("the specs ended before the chaos began")
			}
			return
		case <-time.After(shortestLife + rand.N(lifeSpread)):
		}
		n.Must(protects(n))
		if (kills+reloads)%4 < 2 {
			n.Service().Crash()
			kills++
		} else {
			n.Service().Reload()
			reloads++
		}
	}
}

// protects fails for a proxy that only forwards, through which the specs would show little.
func protects(n *node.Node) error {
	status, err := n.Admin().Status(context.Background(), &adminpb.StatusRequest{})
	if err == nil && status.GetMode() != "enforce" {
		return fmt.Errorf("the proxy's mode is %q", status.GetMode())
	}
	return err
}

// serviceLog returns what the proxy's processes and systemd have said of it.
func serviceLog(n *node.Node) string {
	return n.Run("journalctl", "--output=short-precise", "--unit", "cri-ledger.service")
}
