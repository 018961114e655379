package integration

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const (
	serviceMetrics = "127.0.0.1:9464"
	goodSettings   = "metrics-address: " + serviceMetrics + "\n"
	typo           = "retenshun"
	badSettings    = goodSettings + typo + ": 1h\n"
	ledgerFile     = node.StateDir + "/ledger.db"
)

// One kubelet process lives through every story.
func TestNodeOutlivesAProxyThatCannotStartAsAsked(t *testing.T) {
	t.Parallel()
	n := node.Start(t, withUnits)
	n.StartRuntime()
	n.InstallService(badSettings)
	// With no settings to go by, only a variable can say where to serve metrics.
	n.Service().Override("Environment=CRI_LEDGER_METRICS_ADDRESS=" + serviceMetrics)
	n.Service().Start()
	n.StartKubelet()
	play(t, n, "a typo at the first start", func(t *testing.T, n *node.Node) {
		expectDegraded(t, n, "forward", typo)
		n.WriteFile(node.ServiceSettings, goodSettings)
		expectNormal(t, n)
	})
	n.Service().Override("")

	for _, story := range []struct {
		name string
		play func(*testing.T, *node.Node)
	}{
		{"a typo after good settings", typoAfterGoodSettings},
		{"a reload that fails", reloadFails},
		{"doctor judges the next start", doctorJudgesTheNextStart},
		{"the metrics port is taken", metricsPortIsTaken},
		{"a newer ledger", ledgerIsNewer},
		{"a crash loop", crashLoop},
	} {
		n.WriteFile(node.ServiceSettings, goodSettings)
		n.Service().RestoreProgram()
		n.Service().Restart()
		play(t, n, story.name, story.play)
	}
}

func typoAfterGoodSettings(t *testing.T, n *node.Node) {
	kubeletCanary(n)
	n.WriteFile(node.ServiceSettings, badSettings)
	n.Service().Restart()
	expectDegraded(t, n, "enforce", typo)
	job := expectProtection(t, n)
	expectIn(t, "the output of pods", n.Run("cri-ledger", "pods"), job)
	expectIn(t, "the output of inspect", n.Run("cri-ledger", "inspect", mirrorOf(job)), "Succeeded")

	n.WriteFile(node.ServiceSettings, goodSettings)
	expectNormal(t, n)
}

func reloadFails(t *testing.T, n *node.Node) {
	pid := n.Service().PID()
	reloadFailsWith := func(cause string) {
		t.Helper()
		before := len(n.Journal())
		if n.Succeeds("systemctl", "reload", "cri-ledger") {
			t.Fatalf("the reload succeeded in spite of %q", cause)
		}
		awaitJournal(n, before, cause)
		kubeletCanary(n)
		expect(t, "the process after "+cause, n.Service().PID(), pid)
	}
	n.WriteProgram(node.ServiceProgram, "half a download")
	reloadFailsWith("exec format error")
	n.WriteProgram(node.ServiceProgram, "#!/bin/sh\necho a broken build >&2; exit 1\n")
	reloadFailsWith("a broken build")
	n.Service().RestoreProgram()
	n.WriteFile(node.ServiceSettings, badSettings)
	reloadFailsWith(typo)
	expectProtection(t, n)

	n.WriteFile(node.ServiceSettings, goodSettings)
	n.Service().Reload()
	expectNormal(t, n)
}

func doctorJudgesTheNextStart(t *testing.T, n *node.Node) {
	const nowhere = "/run/nowhere.sock"
	n.WriteFile(node.ServiceSettings, goodSettings+"runtime-endpoint: "+nowhere+"\n")
	expectFault(t, n, nowhere)

	n.WriteFile(node.ServiceSettings, goodSettings+"retention: 7h\nreclaim-grace: 7s\nlog-level: warn\n")
	changed := []string{"retention", "reclaim-grace", "log-level"}
	report, _ := doctor(n)
	expectIn(t, "doctor's report", report, changed...)
	n.Service().Reload()
	expect(t, "the settings that doctor names after a reload", linesWith(n.Run("cri-ledger", "doctor"), strings.Join(changed, "|")), nil)
}

func metricsPortIsTaken(t *testing.T, n *node.Node) {
	const taken = "127.0.0.1:9465"
	listener := n.Listen(taken)
	defer listener.Close()
	n.WriteFile(node.ServiceSettings, "metrics-address: "+taken+"\n")
	expectFault(t, n, taken)

	n.Service().Restart()
	pid := n.Service().PID()
	expectProtection(t, n)
	expectFault(t, n, taken)
	expect(t, "the process", n.Service().PID(), pid)
}

func ledgerIsNewer(t *testing.T, n *node.Node) {
	const newer = ledgerFile + ".newer"
	job := expectProtection(t, n)
	// A stopped process leaves a whole ledger, and does not see it replaced.
	n.Run("sh", "-c", "kill -STOP "+n.Service().PID())
	ours := n.ReadFile(ledgerFile)
	n.WriteFile(newer, ours)
	db, err := bolt.Open(n.Path(newer), 0o600, nil)
	n.Must(err)
	n.Must(db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2")) }))
	n.Must(db.Close())
	theirs := n.ReadFile(newer)
	n.Run("mv", newer, ledgerFile)
	defer func() {
		if t.Failed() {
			n.WriteFile(ledgerFile, ours)
		}
	}()
	n.Service().Crash()

	expectDegraded(t, n, "forward", "newer")
	expect(t, "the newer ledger is as it was", n.ReadFile(ledgerFile) == theirs, true)
	n.WriteFile(ledgerFile, ours)
	expectNormal(t, n)
	expect(t, "the phase in the ledger that was put back", n.LedgerPod(job).GetPod().GetPhase(), "Succeeded")
}

func crashLoop(t *testing.T, n *node.Node) {
	loop := func() {
		n.Await("the proxy to notice its crashes", func() bool {
			n.Service().Crash()
			return isDegraded(n)
		})
	}
	loop()
	expectDegraded(t, n, "forward", "crash")
	expectNormal(t, n)

	loop()
	n.Service().Reload()
	expect(t, "the mode after a reload", proxyStatus(n).GetMode(), "enforce")
	expectNormal(t, n)
}

func isDegraded(n *node.Node) bool {
	return strings.HasPrefix(n.Service().Property("StatusText"), "degraded: ")
}

// expectDegraded looks in each place where the cause must show, and then runs a pod.
func expectDegraded(t *testing.T, n *node.Node, mode, cause string) {
	t.Helper()
	n.Await("systemd to show the proxy as degraded", func() bool { return isDegraded(n) })
	expectIn(t, "the status in systemd", n.Service().Property("StatusText"), cause)
	expect(t, "mode", proxyStatus(n).GetMode(), mode)
	expect(t, "the gauge", n.Metric(serviceMetrics, "cri_ledger_degraded"), 1)
	expectFault(t, n, cause)
	n.Await("the log to warn of "+cause, func() bool { return len(linesWith(n.Journal(), `"level":"(warn|error)".*`+cause)) > 0 })
	kubeletCanary(n)
}

// expectNormal waits until the proxy is no longer degraded, and sees it protect.
func expectNormal(t *testing.T, n *node.Node) {
	t.Helper()
	n.Await("the proxy to go back to normal", func() bool { return !isDegraded(n) && n.Service().Property("ActiveState") == "active" })
	expectProtection(t, n)
	expect(t, "mode", proxyStatus(n).GetMode(), "enforce")
	expect(t, "the gauge", n.Metric(serviceMetrics, "cri_ledger_degraded"), 0)
	expectIn(t, "doctor's report", n.Run("cri-ledger", "doctor"), "goes through the proxy")
}

// expectProtection has the kubelet run a new run-once pod, which must then be refused a second sandbox.
func expectProtection(t *testing.T, n *node.Node) (name string) {
	t.Helper()
	name = nextCanary()
	pod := node.NewPod(name, never, "true")
	pod.Annotations = map[string]string{"cri-ledger.io/run-once": "true"}
	n.AddStatic(pod)
	n.AwaitPhase(succeeded, name)
	awaitSandboxesStopped(n, name)
	first, config := n.Direct().Sandboxes(name)[0], node.SandboxConfig(name)
	config.Metadata, config.Labels, config.Annotations = first.GetMetadata(), first.GetLabels(), first.GetAnnotations()
	config.Metadata.Attempt++
	_, err := n.CRI(n.Socket()).RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: config})
	expect(t, "the answer to a second sandbox", status.Code(err), codes.FailedPrecondition)
	return name
}

// doctor returns all that the command printed, and its exit code.
func doctor(n *node.Node) (report string, code int) {
	report, err := n.Try("sh", "-c", "exec cri-ledger doctor 2>&1")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return report, exit.ExitCode()
	}
	n.Must(err)
	return report, 0
}

func expectFault(t *testing.T, n *node.Node, cause string) {
	t.Helper()
	if report, code := doctor(n); code != 1 || !strings.Contains(report, cause) {
		t.Errorf("doctor should exit with 1 and name %q, but exits with %d:\n%s", cause, code, report)
	}
}

// awaitJournal waits for some words, in any case, after the journal's first bytes.
func awaitJournal(n *node.Node, skip int, words string) {
	n.Await("the journal to say "+words, func() bool { return strings.Contains(strings.ToLower(n.Journal()[skip:]), words) })
}
