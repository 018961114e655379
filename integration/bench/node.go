package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const (
	// residents is how many pods run on the node throughout.
	residents   = 110
	metrics     = "127.0.0.1:9464"
	relaySocket = "/run/relay.sock"
	// idleFor takes in a round of each of the kubelet's periodic calls.
	idleFor = 30 * time.Second
)

// way is one path to the runtime.
type way int

const (
	direct way = iota
	relayed
	proxied
	ways
)

type bench struct {
	*node.Node

	clients [ways]node.CRI
	pods    int
	// resident is the id of one of the residents' containers.
	resident string
}

// populate has a real kubelet start the residents, so that lists are of real size.
func (b *bench) populate() {
	b.UpInCluster("--metrics-address", metrics)
	const atOnce = 30
	for i := range residents + atOnce {
		if i < residents {
			pod := node.NewPod(fmt.Sprint("resident", i), corev1.RestartPolicyAlways, node.Forever)
			pod.Spec.Containers = append(pod.Spec.Containers, node.NewContainer(pod.Name+"-second", node.Forever))
			b.Create(pod)
		}
		if i >= atOnce {
			b.AwaitPhase(corev1.PodRunning, fmt.Sprint("resident", i-atOnce))
		}
	}
}

// footprint watches the proxy under a kubelet that has nothing to do.
func (b *bench) footprint() string {
	metric := func(series string) float64 { return b.Metric(metrics, series) }
	if metric(`cri_ledger_source_synced{source="api-server"}`) != 1 {
		b.Must(errors.New("the API watch is not on"))
	}
	time.Sleep(3 * time.Second) // the last pod's changes reach the disk
	commits, cpu := metric("cri_ledger_store_commits_total"), metric("process_cpu_seconds_total")
	time.Sleep(idleFor)
	commits, cpu = metric("cri_ledger_store_commits_total")-commits, metric("process_cpu_seconds_total")-cpu

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Process(node.Proxy).Pid))
	b.Must(err)
	megabytes := func(field string) (kib float64) {
		_, rest, _ := strings.Cut(string(status), field+":")
		_, err := fmt.Sscan(rest, &kib)
		b.Must(err)
		return kib * 1024 / 1e6
	}
	return fmt.Sprintf("With %d pods and the API watch on: %.1f MB resident (target 40), of which %.1f MB anonymous; %.1f MB at the peak.\n"+
		"Idle for %s under the kubelet: %.0f writes to the ledger (target 0), %.2f%% of a core.",
		residents, megabytes("VmRSS"), megabytes("RssAnon"), megabytes("VmHWM"), idleFor, commits, 100*cpu/idleFor.Seconds())
}

// quiet leaves the residents running with nothing else on the node, and opens the three ways.
func (b *bench) quiet() {
	for _, daemon := range []string{node.Kubelet, node.APIServer, node.Etcd, node.Proxy} {
		b.Kill(daemon)
	}
	b.StartProxy("--reclaim-grace", "0s")
	self, err := os.Executable()
	b.Must(err)
	b.Link(self, relayName)
	b.StartDaemon(relayName, func() bool { return b.Exists(relaySocket) }, relayName, relaySocket, b.RuntimeSocket())
	b.clients = [ways]node.CRI{direct: b.Direct(), relayed: b.CRI(relaySocket), proxied: b.CRI(b.ProxySocket())}
}

// pod is one that the benchmark has started.
type pod struct {
	config     *runtimeapi.PodSandboxConfig
	sandbox    string
	containers []string
}

func (b *bench) newConfig() *runtimeapi.PodSandboxConfig {
	b.pods++
	return node.SandboxConfig(fmt.Sprint("bench", b.pods))
}

func start(c node.CRI, config *runtimeapi.PodSandboxConfig, containers int, script string) pod {
	p := pod{config: config, sandbox: c.RunSandbox(config)}
	for i := range containers {
		p.containers = append(p.containers, c.RunContainer(p.sandbox, config, fmt.Sprint("c", i), script))
	}
	return p
}
