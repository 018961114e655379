package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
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

func wayOf(measured bool) way { return map[bool]way{true: proxied, false: direct}[measured] }

// bench is a node with a real runtime.
type bench struct {
	*node.Node

	clients [ways]node.CRI
	pods    int
	// resident is the id of one of the residents' containers.
	resident string
	idle     []row
}

func newBench(t node.T) *bench {
	b := &bench{Node: node.Start(t, node.Config{Protected: true})}
	log.Printf("starting %d pods of 2 containers under a kubelet", residents)
	b.populate()
	if chosen.MatchString("Idle") {
		b.idle = b.footprint()
	}
	b.quiet()
	return b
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
func (b *bench) footprint() []row {
	metric := func(series string) float64 { return b.Metric(metrics, series) }
	if metric(`cri_ledger_source_synced{source="api-server"}`) != 1 {
		b.Must(errors.New("the API watch is not on"))
	}
	time.Sleep(3 * time.Second) // the last pod's changes reach the disk
	commits, cpu := metric("cri_ledger_store_commits_total"), metric("process_cpu_seconds_total")
	time.Sleep(idleFor)
	commits, cpu = metric("cri_ledger_store_commits_total")-commits, metric("process_cpu_seconds_total")-cpu

	return []row{
		figure("Resident with 110 pods and the API watch on", "MB", 40, megabytes(b.Node, node.Proxy, "status", "VmRSS:")),
		figure("Commits in 30 idle seconds", "", 0, commits), figure("CPU in that time", "% of a core", noTarget, 100*cpu/idleFor.Seconds()),
	}
}

// megabytes reads a field of one of a daemon's files in /proc.
func megabytes(n *node.Node, daemon, file, field string) float64 {
	size, err := processMegabytes(n.Process(daemon).Pid, file, field)
	n.Must(err)
	return size
}

func processMegabytes(pid int, file, field string) (size float64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+field)
	line, _, _ := strings.Cut(rest, "\n")
	if _, err = fmt.Sscan(line, &size); strings.HasSuffix(line, "kB") {
		size *= 1024
	}
	return size / 1e6, err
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
	b.resident = b.Direct().Containers()[0].GetId()
}

// againstOthers returns the works once for each other build, which takes the direct call's place.
func againstOthers(works []work[*bench], builds []string) (all []work[*bench]) {
	for _, build := range builds {
		for _, w := range works {
			all = append(all, work[*bench]{w.name, func(b *bench) []row {
				const other, socket = "other", "/run/other.sock"
				program, err := filepath.Abs(build)
				b.Must(err)
				b.StartDaemon(other, func() bool { return b.Exists(socket) },
					append([]string{program}, b.ProxyCommand("--listen", socket, "--state-dir", "/var/lib/other", "--reclaim-grace", "0s")[1:]...)...)
				defer b.Stop(other)
				b.clients[direct] = b.CRI(socket)
				rows := w.measure(b)
				for i := range rows {
					rows[i].name, rows[i].target = rows[i].name+", against "+filepath.Base(build), noTarget
				}
				return rows
			}})
		}
	}
	return all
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

func (p pod) stop(n *node.Node, c node.CRI) {
	_, err := c.StopPodSandbox(context.Background(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: p.sandbox})
	n.Must(err)
}

func (p pod) remove(n *node.Node, c node.CRI) {
	_, err := c.RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.sandbox})
	n.Must(err)
}
