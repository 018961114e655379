//go:build slow

package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var seed = flag.Uint64("seed", 0, "the churn's seed; 0 picks one")

// A churnKind is one way for a pod to come and go.
type churnKind struct {
	start func(n *node.Node, name string)
	// ripe reports whether the pod has done what it is there for.
	ripe func(n *node.Node, name string) bool
	end  func(n *node.Node, names ...string)
	once bool
}

func hasEnded(n *node.Node, name string) bool {
	phase := n.Phase(name)
	return phase == succeeded || phase == failed
}

func hasRun(n *node.Node, name string) bool { return n.Runs(name) > 0 }

var churnKinds = []churnKind{
	{func(n *node.Node, name string) { n.Create(podWithVolumes(name, never, "true")) }, hasEnded, (*node.Node).Delete, true},
	{func(n *node.Node, name string) { n.Create(podWithScratch(name, never, "exit 3")) }, hasEnded, (*node.Node).ForceDelete, true},
	{func(n *node.Node, name string) { n.Create(podWithScratch(name, onFailure, "exit 1")) }, hasRun, (*node.Node).Delete, false},
	{func(n *node.Node, name string) { n.Create(podWithVolumes(name, always, node.Forever)) }, hasRun, (*node.Node).Delete, false},
	{func(n *node.Node, name string) { n.Create(podWithVolumes(name, always, node.Forever)) }, hasRun, (*node.Node).ForceDelete, false},
	{func(n *node.Node, name string) { n.AddStatic(podWithScratch(name, never, "true")) }, hasEnded, (*node.Node).RemoveStatic, true},
	{func(n *node.Node, name string) { n.AddStatic(podWithScratch(name, always, node.Forever)) }, hasRun, (*node.Node).RemoveStatic, false},
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	const pods, atOnce = 200, 25
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("-seed %d", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))

	n := node.Start(t, protected)
	n.UpInCluster("--reclaim-grace", "1s", "--retention", "5s")
	createSettings(n)
	awaitEmptyLedger := func() {
		t.Helper()
		if !node.Within(3*time.Minute, func() bool { return len(n.LedgerPods()) == 0 }) {
			t.Errorf("the ledger is not empty:\n%s", n.Run(n.LedgerCommand("pods", "-o", "wide")...))
		}
	}
	// The first pod has the kubelet and the runtime make what they keep for good.
	n.Create(node.NewPod("first", never, "true"))
	n.AwaitPhase(succeeded, "first")
	n.Delete("first")
	awaitEmptyLedger()
	before := n.Holdings()

	kills := 0
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	outage := func(meanwhile func()) {
		victim := []string{node.Kubelet, node.Proxy}[random.IntN(2)]
		n.Kill(victim)
		kills++
		meanwhile()
		pause(2 * time.Second)
		n.Resume(victim)
	}
	// Each round has one outage while pods start, and one while they are deleted.
	kinds, live := map[string]churnKind{}, map[string]bool{}
	for len(kinds) < pods || len(live) > 0 {
		for len(kinds) < pods && len(live) < atOnce {
			name := fmt.Sprint("pod", len(kinds))
			kinds[name], live[name] = churnKinds[random.IntN(len(churnKinds))], true
			kinds[name].start(n, name)
		}
		pause(6 * time.Second)
		outage(func() {})

		// Pods in the kubelet's backoff stay for the next round.
		var ripe []string
		enough := func() bool {
			ripe = slices.DeleteFunc(slices.Collect(maps.Keys(live)), func(name string) bool { return !kinds[name].ripe(n, name) })
			return 3*len(ripe) >= 2*len(live)
		}
		if !node.Within(5*time.Minute, enough) {
			t.Fatalf("pods are stuck:\n%s\n%s", n.Run("kubectl", "get", "pods"), n.Run(n.LedgerCommand("pods")...))
		}
		outage(func() {
			for _, name := range ripe {
				kinds[name].end(n, name)
				delete(live, name)
			}
		})
		t.Logf("%d pods have come and gone", len(kinds)-len(live))
	}
	t.Logf("%d pods, %d kills", pods, kills)

	awaitEmptyLedger()
	node.Within(node.Patience, func() bool { return cmp.Equal(n.Holdings(), before) })
	expect(t, "what is held on the node", n.Holdings(), before)
	for name, kind := range kinds {
		if kind.once && n.Runs(name) > 1 {
			t.Errorf("%s ran %d times", name, n.Runs(name))
		}
	}
}
