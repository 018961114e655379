//go:build slow

package integration

import (
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func TestChurnLeavesNothingBehind(t *testing.T) {
	const pods, atOnce = 200, 25
	c, kills, rebooted := beginChurn(t), 0, false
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
		if !rebooted && len(c.kinds) >= pods/2 {
			all := c.awaitRipe(len(c.live))
			t.Logf("a reboot wipes the runtime under %d pods with %d addresses", len(all), len(c.n.Addresses()))
			c.rebootWiped(all[:len(all)/2])
			rebooted = true
		}
		// Pods in the kubelet's backoff stay for the next round.
		ripe := c.awaitRipe((2*len(c.live) + 2) / 3)
		outage(func() { c.end(ripe) })
		t.Logf("%d pods have come and gone, and %d kills", len(c.kinds)-len(c.live), kills)
	}
	c.expectNothingLeft()
}
