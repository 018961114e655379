package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path"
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

// rulesPlugin is chained after the bridge. Like the firewall plugin, it undoes by address.
const rulesPlugin = `#!/bin/sh
input=$(cat)
address=$(echo "$input" | sed -n 's/.*"address": *"\([0-9.]*\).*/\1/p')
echo "$CNI_COMMAND $address" >>/var/log/rules.log
case $CNI_COMMAND in
ADD) touch /run/rule-$address; echo "$input" | sed 's/.*"prevResult"://; s/,"type":"rules"}$//' ;;
DEL) rm -f /run/rule-$address ;;
esac
`

// The leases are under /run, so after the reboot one pod gets the address that it had, or that the other had.
func TestLivePodKeepsItsRulesThoughALostSandboxHadItsAddress(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		// containerd 1 reads no plugins from a network's subfolder.
		inline := ""
		if strings.HasPrefix(os.Getenv("CONTAINERD_VERSION"), "1.") {
			inline = `, {"type": "rules"}`
		} else {
			n.WriteFile(path.Dir(node.CNIConfig)+"/test/rules.conf", `{"type": "rules"}`)
		}
		n.WriteFile(node.CNIConfig, `{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0",
			"ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "dataDir": "/run/leases"}}`+inline+`]}`)
		up := func() {
			n.WriteProgram(node.CNIPlugins+"/rules", rulesPlugin)
			n.Up("--mode", "observe")
		}
		up()
		n.AddStatic(node.NewPod("web", always, node.Forever), node.NewPod("other", always, node.Forever))
		n.AwaitPhase(running, "web", "other")

		// One lease outlives the reboot, and so gets its DEL.
		const kept = "/run/leases/test/10.88.0.3"
		lease := n.ReadFile(kept)
		n.RebootWiped()
		n.WriteFile(kept, lease)
		n.RemoveStatic("other")
		up()
		n.AwaitRuns(2, "web")
		if n.Protected {
			n.Stop(node.Proxy)
			n.StartProxy(shortGrace)
			n.Await("a DEL of the address that nobody has now", func() bool { return strings.Contains(n.Log("rules"), "DEL 10.88.0.3") })
			awaitReclaimed(n, "other-"+node.Name)
			letProxyAct(n)
			expect(t, "what is stuck of the live pod", len(stuckOf(n, "web-"+node.Name)), 0)
		}
		expect(t, "the live pod has its rule", n.Exists("/run/rule-10.88.0.2"), true)
	})
}

// Like Cilium's, this plugin frees the address, and then fails a DEL that has no namespace. containerd
// takes that for success, so the entry stays in libcni's cache.
func TestNodeDrainsThoughADELThatContainerdAcceptsLeavesItsEntry(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	n := node.Start(t, protected)
	up := func() {
		n.InstallNetwork()
		n.Run("mv", node.CNIPlugins+"/bridge", "/run/bridge")
		n.WriteProgram(node.CNIPlugins+"/bridge", `#!/bin/sh
/run/bridge || exit
[ $CNI_COMMAND = DEL ] && [ -z "$CNI_NETNS" ] || exit 0
echo '{"code": 999, "msg": "open : no such file or directory"}'; exit 1
`)
		n.Up(shortGrace)
	}
	up()
	n.AddStatic(node.NewPod("web", always, node.Forever))
	n.AwaitPhase(running, "web")
	first := readySandbox(n, "web").GetId()

	n.Reboot()
	up()
	n.AwaitRuns(2, "web")
	n.RemoveStatic("web")
	n.Run(n.LedgerCommand("wait", "web-"+node.Name, "--timeout", "60s")...)
	letProxyAct(n)
	n.Run(n.LedgerCommand("wait", "--drained", "--timeout", "60s")...)
	expect(t, "the entry is there", n.Exists("/var/lib/cni/results/test-"+first+"-eth0"), true)
	expect(t, "the leases", n.Addresses(), nil)
}
