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
	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var seed = flag.Uint64("seed", 0, "the churn's seed; 0 picks one")

func chosenSeed(t *testing.T) uint64 {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("-seed %d", *seed)
	return *seed
}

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

// churnClaims are the persistent volumes that the pods share. Each pod leaves a file in its own.
var churnClaims = []string{"claim0", "claim1", "claim2"}

func claimOf(pod string) string { return churnClaims[int(pod[len(pod)-1])%len(churnClaims)] }

func startWithCSI(policy corev1.RestartPolicy, script string) func(*node.Node, string) {
	return func(n *node.Node, name string) {
		pod := podWithData(name, policy, node.Claimed(claimOf(name)), script)
		mount(pod, "/inline", csiDriver.Inline())
		n.Create(pod)
	}
}

var churnKinds = []churnKind{
	{startWithCSI(never, "true"), hasEnded, (*node.Node).Delete, true},
	{startWithCSI(always, node.Forever), hasRun, (*node.Node).ForceDelete, false},
	{func(n *node.Node, name string) { n.Create(podWithVolumes(name, never, "true")) }, hasEnded, (*node.Node).Delete, true},
	{func(n *node.Node, name string) { n.Create(podWithScratch(name, never, "exit 3")) }, hasEnded, (*node.Node).ForceDelete, true},
	{func(n *node.Node, name string) { n.Create(podWithScratch(name, onFailure, "exit 1")) }, hasRun, (*node.Node).Delete, false},
	{func(n *node.Node, name string) { n.Create(podWithVolumes(name, always, node.Forever)) }, hasRun, (*node.Node).Delete, false},
	{func(n *node.Node, name string) { n.Create(podWithVolumes(name, always, node.Forever)) }, hasRun, (*node.Node).ForceDelete, false},
	{func(n *node.Node, name string) { n.AddStatic(podWithScratch(name, never, "true")) }, hasEnded, (*node.Node).RemoveStatic, true},
	{func(n *node.Node, name string) { n.AddStatic(podWithScratch(name, always, node.Forever)) }, hasRun, (*node.Node).RemoveStatic, false},
}

// A churner has pods of mixed kinds come and go on a node.
type churner struct {
	t      *testing.T
	n      *node.Node
	random *rand.Rand
	before node.Holdings
	flags  []string
	kinds  map[string]churnKind
	live   map[string]bool
	// unrun counts the pods that failed because a kill cut their one start short.
	unrun     int
	forgotten forgotten
}

func beginChurn(t *testing.T, proxyFlags ...string) *churner {
	n := node.Start(t, protected)
	c := &churner{t: t, n: n, random: rand.New(rand.NewPCG(chosenSeed(t), 0)), kinds: map[string]churnKind{}, live: map[string]bool{}}
	c.flags = withPlugins(append(proxyFlags, "--reclaim-grace", "1s", "--retention", "5s")...)
	n.UpInCluster(c.flags...)
	n.StartCSI(csiDriver)
	createSettings(n)
	for _, name := range churnClaims {
		n.ClaimCSI(csiDriver, name)
	}
	// The first pod has the kubelet and the runtime make what they keep for good.
	n.Create(node.NewPod("first", never, "true"))
	n.AwaitPhase(succeeded, "first")
	n.Delete("first")
	c.awaitEmptyLedger()
	c.before = n.Holdings()
	return c
}

func (c *churner) pause(most time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(most)))) }

// fill starts pods until so many are live at once, or have been started in all.
func (c *churner) fill(atOnce, inAll int) {
	for len(c.kinds) < inAll && len(c.live) < atOnce {
		name := fmt.Sprint("pod", len(c.kinds))
		c.kinds[name], c.live[name] = churnKinds[c.random.IntN(len(churnKinds))], true
		c.kinds[name].start(c.n, name)
	}
}

// ripe returns the live pods that have done what they are there for. One that
// has ended without running must have been cut short in its start, which a
// stock kubelet takes for its one run too.
func (c *churner) ripe() []string {
	ripe := slices.DeleteFunc(slices.Sorted(maps.Keys(c.live)), func(name string) bool { return !c.kinds[name].ripe(c.n, name) })
	for _, name := range ripe {
		if end := ending(c.n.Pod(name), name); c.n.Runs(name) == 0 && (end == nil || end.Reason != "StartError" && end.Reason != "Unknown") {
			c.t.Errorf("%s never ran: %s", name, &c.n.Pod(name).Status)
		}
	}
	return ripe
}

func (c *churner) awaitRipe(want int) (ripe []string) {
	if !node.Within(5*time.Minute, func() bool { ripe = c.ripe(); return len(ripe) >= want }) {
		c.t.Fatalf("pods are stuck:\n%s\n%s", c.n.Run("kubectl", "get", "pods"), c.n.Run(c.n.LedgerCommand("pods")...))
	}
	return ripe
}

func (c *churner) end(names []string) {
	for _, name := range names {
		if c.n.Runs(name) == 0 {
			c.unrun++
		}
		c.kinds[name].end(c.n, name)
		delete(c.live, name)
	}
}

// rebootWiped cuts the power under all the live pods, and ends some of them while the node is down.
func (c *churner) rebootWiped(ended []string) {
	c.n.RebootWiped()
	c.n.StartAPIServer()
	c.end(ended)
	c.n.StartCSI(csiDriver)
	c.n.JoinCluster(c.flags...)
}

func (c *churner) awaitEmptyLedger() {
	c.t.Helper()
	if !node.Within(3*time.Minute, func() bool { return len(c.n.LedgerPods()) == 0 }) {
		c.t.Errorf("the ledger is not empty:\n%s", c.n.Run(c.n.LedgerCommand("pods", "-o", "wide")...))
	}
}

func (c *churner) expectNothingLeft() {
	c.t.Helper()
	c.t.Logf("%d pods, of which %d were cut short in their one start", len(c.kinds), c.unrun)
	for name, kind := range c.kinds {
		if file := csiDriver.Data(claimOf(name)) + "/" + name; len(c.n.Notes(name)) > 0 && !c.n.Exists(file) {
			c.t.Errorf("%s is lost", file)
		}
		if runs := c.n.Runs(name); kind.once && runs > 1 {
			c.t.Errorf("%s ran %d times", name, runs)
		}
	}
	c.awaitEmptyLedger()
	c.before.Mounts = slices.Sorted(slices.Values(slices.Concat(c.before.Mounts, c.forgotten.namespaces)))
	node.Within(node.Patience, func() bool { return cmp.Equal(c.n.Holdings(), c.before) && c.n.PodDirectories() == nil })
	expect(c.t, "the pods' directories", c.n.PodDirectories(), nil)
	expect(c.t, "what is held on the node", c.n.Holdings(), c.before)
}
