//go:build slow

package integration

import (
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func TestChurnLeavesNothingBehind(t *testing.T) {
	const pods, atOnce = 200, 25
	c, kills := beginChurn(t), 0
	outage := func(meanwhile func()) {
		victim := []string{node.Kubelet, node.Proxy}[c.random.IntN(2)]
		c.n.Kill(victim)
		kills++
		meanwhile()
		c.pause(2 * time.Second)
		c.n.Resume(victim)
	}
	// Each round has one outage while pods start, and one while they are deleted.
	for len(c.kinds) < pods || len(c.live) > 0 {
		c.fill(atOnce, pods)
		c.pause(6 * time.Second)
		outage(func() {})
		// Pods in the kubelet's backoff stay for the next round.
		ripe := c.awaitRipe((2*len(c.live) + 2) / 3)
		outage(func() { c.end(ripe) })
		t.Logf("%d pods have come and gone, and %d kills", len(c.kinds)-len(c.live), kills)
	}
	c.expectNothingLeft()
}
