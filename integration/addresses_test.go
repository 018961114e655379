package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// fiveAddresses is enough for the webs once, and not twice.
const fiveAddresses = "10.88.0.0/29"

var webs = []string{"web1", "web2", "web3"}

// withPlugins adds what the proxy needs to find the network's plugins. containerd tells where they are, and CRI-O does not.
func withPlugins(flags ...string) []string {
	if onCRIO() {
		return append(flags, "--cni-bin-dir", node.CNIPlugins)
	}
	return flags
}

func startWebs(n *node.Node) {
	for _, name := range webs {
		n.AddStatic(node.NewPod(name, always, node.Forever))
	}
	n.AwaitPhase(running, webs...)
}

// expectOnlyTheWebsAddresses waits for a run of each, and then for every other lease to go.
func expectOnlyTheWebsAddresses(t *testing.T, n *node.Node, run int) {
	t.Helper()
	n.AwaitRuns(run, webs...)
	var want []string
	for _, name := range webs {
		want = append(want, n.HoldingsOf(name, uidOf(n, name)).Addresses...)
	}
	slices.Sort(want)
	node.Within(node.Patience, func() bool { return slices.Equal(n.Addresses(), want) })
	expect(t, "the leases", n.Addresses(), want)
	expect(t, "their number", len(want), len(webs))
}

func TestPodsGetAddressesAfterARebootThatWipesTheRuntime(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		flags := withPlugins("--reclaim-grace", "1h", "--metrics-address", proxyMetrics)
		n.SetPodSubnet(fiveAddresses)
		n.Up(flags...)
		startWebs(n)
		// CRI-O has no reboot that keeps its records.
		run := 2
		if !onCRIO() {
			n.Reboot()
			n.Up(flags...)
			expectOnlyTheWebsAddresses(t, n, run)
			run++
		}

		n.RebootWiped()
		n.Up(flags...)
		if onCRIO() { // which frees the leases itself
			expectOnlyTheWebsAddresses(t, n, run)
			return
		}
		if !n.Protected {
			n.Await("the addresses to run out", func() bool { return strings.Contains(n.Log(node.Kubelet), "no IP addresses available") })
			expect(t, "the leases", len(n.Addresses()), 5)
			return
		}
		expectOnlyTheWebsAddresses(t, n, run)
		n.Await("the addresses to be counted", func() bool { return givenBack(n, "addresses") >= 3 })
		expectNoRefusal(t, n)
	})
}

// The plugins that the proxy runs inherit the unit's restrictions. A plugin
// that a pod installs is not there until some time after a boot.
func TestServiceReleasesAddressesOnceThePluginIsThere(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	n := node.Start(t, withUnits)
	const settings = "reclaim-grace: 1h\n"
	n.SetPodSubnet(fiveAddresses)
	n.StartRuntime()
	n.InstallService(settings)
	n.Service().Start()
	n.StartKubelet()
	startWebs(n)
	leaked := n.Addresses()

	n.RebootWiped()
	n.StartRuntime()
	n.Must(os.Remove(n.Path(node.CNIPlugins, "bridge")))
	n.InstallService(settings)
	n.Service().Start()
	for _, name := range webs {
		awaitHeld(n, name, "bridge")
	}
	expect(t, "the leases with no plugin", n.Addresses(), leaked)
	n.InstallNetwork()
	n.Await("the leases to go, with no kubelet", func() bool { return n.Addresses() == nil })
	n.StartKubelet()
	expectOnlyTheWebsAddresses(t, n, 2)
}

// answersAt reports whether a pod's network refuses a connection, as it does while it has the address.
func answersAt(t *testing.T, n *node.Node, address string) bool {
	_, err := n.Dial(t.Context(), "tcp", net.JoinHostPort(address, "1"))
	return errors.Is(err, syscall.ECONNREFUSED)
}

// containerd loses its database with no reboot, so the processes of its pods run on. The
// network namespaces are still there too, so the plugin enters one under the unit's restrictions.
func TestLivePodKeepsItsAddressWhenTheRuntimeForgetsIt(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, withUnits, func(t *testing.T, n *node.Node) {
		n.StartRuntime()
		n.InstallService("reclaim-grace: 0s\n")
		n.Service().Start()
		n.StartKubelet()
		n.AddStatic(node.NewPod("server", always, node.Forever))
		n.AwaitPhase(running, "server")
		live, pause := n.Addresses(), pausePID(n, "server")
		n.Kill(node.Kubelet)
		// The dead pod's address shows when the proxy has judged the lost sandboxes.
		startBareSandbox(n, "dead", "")
		dead := pausePID(n, "dead")

		n.Kill(node.Runtime)
		n.Run("sh", "-c", fmt.Sprint("kill -KILL ", dead))
		n.Run("rm", "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db")
		n.StartRuntime()
		expect(t, "the sandboxes that the runtime has", len(n.Direct().Sandboxes()), 0)
		expectAddressKept := func(when string) {
			t.Helper()
			if n.Protected {
				reclaimerCanary(n)
			}
			expect(t, "the server's sandbox runs "+when, n.Exists(fmt.Sprint("/proc/", pause)), true)
			expect(t, "it has its lease "+when, slices.Contains(n.Addresses(), live[0]), true)
			expect(t, "it answers "+when, answersAt(t, n, live[0]), true)
		}
		if n.Protected {
			n.Await("the dead pod's address to be released", func() bool { return len(n.Addresses()) < 2 })
			expect(t, "the ports of the bridge", strings.Count(n.ReadFile("/proc/1/net/dev"), "veth"), 1)
		}
		expectAddressKept("with the kubelet down")
		n.Service().Restart()
		expectAddressKept("after a restart of the proxy")
		n.Resume(node.Kubelet)
		kubeletCanary(n)
		expectAddressKept("after the kubelet's return")
	})
}
