package integration

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// isRunning reports whether the runtime runs a container of the pods.
func isRunning(n *node.Node, pods ...string) bool {
	return slices.ContainsFunc(n.Direct().Containers(pods...), func(c *runtimeapi.Container) bool {
		return c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED
	})
}

// readySandbox returns the runtime's ready sandbox of one of the pods, or nil.
func readySandbox(n *node.Node, pods ...string) *runtimeapi.PodSandbox {
	for _, sandbox := range n.Direct().Sandboxes(pods...) {
		if sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
			return sandbox
		}
	}
	return nil
}

func awaitExit(n *node.Node, pods ...string) {
	n.Await("the containers of "+strings.Join(pods, ", ")+" to exit", func() bool { return !isRunning(n, pods...) })
}

func awaitSandboxesStopped(n *node.Node, pods ...string) {
	n.Await("the sandboxes of "+strings.Join(pods, ", ")+" to stop", func() bool { return readySandbox(n, pods...) == nil })
}

// awaitLedger waits until the ledger says something of a pod, without a CRI call that would tell it.
func awaitLedger(n *node.Node, pod, what string, says func(*adminpb.InspectPodResponse) bool) {
	n.Await("the ledger to say that "+pod+" "+what, func() bool { return says(n.LedgerPod(pod)) })
}

func awaitReclaimed(n *node.Node, pod string) {
	n.Run(n.LedgerCommand("wait", pod, "--for", "reclaimed", "--timeout", "60s")...)
}

// awaitHeld waits until the reclaimer has left something of a pod, for a reason that has part in it.
func awaitHeld(n *node.Node, pod, part string) {
	awaitLedger(n, pod, "holds "+part, func(p *adminpb.InspectPodResponse) bool {
		return strings.Contains(strings.Join(p.GetPod().GetHeld(), "\n"), part)
	})
}

func proxyStatus(n *node.Node) *adminpb.StatusResponse {
	status, err := n.Admin().Status(context.Background(), &adminpb.StatusRequest{})
	n.Must(err)
	return status
}

func source(n *node.Node, name string) *adminpb.Source {
	for _, source := range proxyStatus(n).GetSources() {
		if source.GetName() == name {
			return source
		}
	}
	return nil
}

func awaitSynced(n *node.Node, name string) {
	n.Await("the source "+name+" to sync", func() bool { return source(n, name).GetSynced() })
}

// A logLine is one of the proxy's.
type logLine struct {
	Level, Msg, Pod, Detail, Error string
}

func proxyLog(n *node.Node, keep func(logLine) bool) (lines []logLine) {
	for text := range strings.Lines(n.Log(node.Proxy)) {
		var line logLine
		if json.Unmarshal([]byte(text), &line) == nil && keep(line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// expectNoRefusal reads the log, which unlike the ledger covers every life of a pod.
func expectNoRefusal(t *testing.T, n *node.Node) {
	t.Helper()
	if n.Protected {
		expectIn(t, "the proxy's log", n.Log(node.Proxy), `"msg":"serving"`)
		expect(t, "refusals", proxyLog(n, func(l logLine) bool { return l.Msg == "refused" || l.Msg == "let through" }), nil)
	}
}

// stuckOf returns what `pods -o json` lists as stuck for a pod.
func stuckOf(n *node.Node, name string) []string {
	var list struct {
		Pods []struct {
			Name  string
			Stuck []string
		}
	}
	n.Must(json.Unmarshal([]byte(n.Run(n.LedgerCommand("pods", "-o", "json")...)), &list))
	for _, pod := range list.Pods {
		if pod.Name == name {
			return pod.Stuck
		}
	}
	return nil
}

// awaitStuck waits until something of a pod is stuck, for a reason that has part in it.
func awaitStuck(n *node.Node, pod, part string) {
	n.Await(pod+" to be stuck with "+part, func() bool { return strings.Contains(strings.Join(stuckOf(n, pod), "\n"), part) })
}

// reclaimWarnings returns doctor's warnings about reclaiming, for a proxy that StartProxy has started.
func reclaimWarnings(n *node.Node) string {
	doctor := n.ProxyCommand()
	doctor[1] = "doctor"
	findings, _ := n.Try(doctor...) // it exits with 1 on any fault
	return strings.Join(linesWith(findings, `warning +reclaiming`), "")
}

// gaveBack returns the lines of the proxy's log that say what it has taken from a pod.
func gaveBack(n *node.Node, pod string) []logLine {
	return proxyLog(n, func(l logLine) bool { return l.Msg == "gave back" && path.Base(l.Pod) == pod })
}

const proxyMetrics = "127.0.0.1:9464"

func givenBack(n *node.Node, step string) float64 {
	return n.Metric(proxyMetrics, `cri_ledger_given_back_total{step="`+step+`"}`)
}

func reclaimedPods(n *node.Node, result string) float64 {
	return n.Metric(proxyMetrics, `cri_ledger_reclaimed_pods_total{result="`+result+`"}`)
}
