package integration

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// startBare starts a node with no kubelet, and returns a client of the socket that one would use.
func startBare(t *testing.T, config node.Config, proxyFlags ...string) (*node.Node, node.CRI) {
	n := node.Start(t, config)
	n.StartRuntime()
	n.StartProxy(proxyFlags...)
	return n, n.CRI(n.Socket())
}

func TestCrictlWorksThroughTheProxy(t *testing.T) {
	t.Parallel()
	n, cri := startBare(t, protected)
	n.WriteYAML("/run/pod.yaml", node.SandboxConfig("web"))
	sandbox := n.Crictl("runp", "/run/pod.yaml")
	server := cri.RunContainer(sandbox, node.SandboxConfig("web"), "server", "echo hello; "+node.Forever)
	done := cri.RunContainer(sandbox, node.SandboxConfig("web"), "done", "exit 3")
	exitCode := func() string {
		return n.Crictl("inspect", "-o", "go-template", "--template", "{{.status.exitCode}}", done)
	}
	n.Await("the exit code", func() bool { return exitCode() == "3" })

	expectIn(t, "pods", n.Crictl("pods"), sandbox[:13], "Ready", "web")
	expectIn(t, "ps -a", n.Crictl("ps", "-a"), server[:13], "Running", done[:13], "Exited")
	expectIn(t, "inspectp", n.Crictl("inspectp", sandbox[:13]), "SANDBOX_READY", "10.88.")
	expect(t, "logs", n.Crictl("logs", server), "hello")
	expect(t, "exec", n.Crictl("exec", server, "hostname"), "web")
	expectIn(t, "stats", n.Crictl("stats", server), server[:13])
	expectIn(t, "images", n.Crictl("images"), "registry.test/busybox")

	t.Log("a tombstone is listed, inspected and removed like any record")
	n.Direct().Prune()
	expectIn(t, "ps -a", n.Crictl("ps", "-a"), done[:13], "Exited")
	expect(t, "the tombstone's exit code", exitCode(), "3")
	n.Crictl("rm", done[:13])
	expect(t, "ps -aq after rm", n.Crictl("ps", "-aq"), server)

	n.Crictl("rmp", "-f", sandbox[:13])
	expect(t, "pods and containers after rmp -f", n.Crictl("pods", "-q")+n.Crictl("ps", "-aq"), "")
	expect(t, "the runtime's records", n.Holdings().Records, nil)
}

func TestRunOncePodIsRefusedASecondSandbox(t *testing.T) {
	t.Parallel()
	// runOnce returns a function that asks for the pod's next sandbox.
	runOnce := func(n *node.Node, cri node.CRI) func() error {
		config := node.SandboxConfig("once")
		config.Annotations = map[string]string{"cri-ledger.io/run-once": "true"}
		cri.RunContainer(cri.RunSandbox(config), config, "main", "true")
		awaitExit(n, "once")
		cri.StopSandboxes("once")
		config.Metadata.Attempt++
		return func() error {
			_, err := cri.RunPodSandbox(context.Background(), &runtimeapi.RunPodSandboxRequest{Config: config})
			return err
		}
	}

	t.Run("protected", func(t *testing.T) {
		n, cri := startBare(t, protected)
		again := runOnce(n, cri)
		expectRefused := func() {
			t.Helper()
			refusal := status.Convert(again())
			expect(t, "code", refusal.Code(), codes.FailedPrecondition)
			expectIn(t, "the refusal", refusal.Message(), "default/once", "run-once", "cri-ledger forget")
			expect(t, "sandboxes in the runtime", len(n.Direct().Sandboxes()), 1)
		}
		expectRefused()
		n.Restart(node.Proxy)
		expectRefused()
		expect(t, "refusals in the log", len(proxyLog(n, func(l logLine) bool { return l.Msg == "refused" })), 2)

		n.Run(n.LedgerCommand("forget", "once")...)
		n.Must(again())
	})
	t.Run("stock", func(t *testing.T) {
		n, cri := startBare(t, node.Config{})
		n.Must(runOnce(n, cri)())
	})
}

// Whatever the runtime makes of these, the proxy's caller gets the same.
func TestOddRequestsAreTheRuntimesToJudge(t *testing.T) {
	t.Parallel()
	n, cri := startBare(t, protected)
	noUID := node.SandboxConfig("no-uid")
	noUID.Metadata.Uid = ""
	for name, config := range map[string]*runtimeapi.PodSandboxConfig{"no metadata": {Hostname: "odd"}, "no UID": noUID} {
		var answers []string
		for _, client := range []node.CRI{n.Direct(), cri} {
			_, err := client.RunPodSandbox(context.Background(), &runtimeapi.RunPodSandboxRequest{Config: config})
			answers = append(answers, status.Convert(err).String())
			expect(t, name+": pods in the ledger", len(n.LedgerPods()), 0)
			client.StopSandboxes()
			client.Prune()
		}
		expect(t, name+": the answer through the proxy", answers[1], answers[0])
	}
}

func TestProxyStartsBeforeTheRuntimeAndOutlivesIt(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.StartProxy()
	socket, err := os.Stat(n.Path(n.Socket()))
	n.Must(err)
	expect(t, "what group and others may do with the socket", socket.Mode().Perm()&0o077, 0)

	list := func() error {
		_, err := n.CRI(n.Socket()).ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
		return err
	}
	for range 2 {
		expect(t, "a list with no runtime", status.Code(list()), codes.Unavailable)
		n.StartRuntime()
		if !node.Within(time.Second, func() bool { return list() == nil }) {
			t.Errorf("a second after the runtime's return: %v", list())
		}
		n.Kill(node.Runtime)
	}
}

// The proxy is put in front of a runtime that has pods already.
func TestProxyAdoptsARunningNode(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.StartRuntime()
	n.StartKubelet("--container-runtime-endpoint", "unix://"+n.RuntimeSocket())
	n.AddStatic(node.NewPod("old", never, "exit 3"), node.NewPod("server", always, node.Forever))
	n.AwaitPhase(failed, "old")
	n.AwaitPhase(running, "server")
	awaitSandboxesStopped(n, "old")

	n.Kill(node.Kubelet)
	n.StartProxy()
	n.Await("the ledger to have both pods", func() bool {
		table := n.Run(n.LedgerCommand("pods")...)
		return strings.Contains(table, "Running") && n.LedgerPod("old").GetContainers() != nil && n.LedgerPod("old").GetContainers()[0].GetExitCode() == 3
	})
	n.Direct().Prune()
	n.StartKubelet()

	awaitVerdict(n, "old")
	expect(t, "fates", fatesOf(n, "old", "server"), fates{"old": {failed, 3, 1}, "server": {running, 0, 1}})
}
