package integration

import (
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func TestOneCommandNamesTheTrouble(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.UpInCluster("--metrics-address", proxyMetrics)
	n.EnableHolds()
	patient := node.NewPod("patient", always, "trap '' TERM; sleep 1000 & wait")
	patient.Spec.TerminationGracePeriodSeconds = new(int64(600))
	n.Create(patient, node.NewPod("hung", always, node.Forever))
	n.AwaitPhase(running, "patient", "hung")
	awaitLine := func(what, pattern string, command ...string) {
		t.Helper()
		var out string
		if !node.Within(node.Patience, func() bool { out, _ = n.Try(command...); return len(linesWith(out, pattern)) > 0 }) {
			t.Fatalf("%s has no line with %s:\n%s", what, pattern, out)
		}
		t.Logf("%s:\n%s", what, out)
	}
	doctor := n.ProxyCommand()
	doctor[1] = "doctor"

	t.Log("one stop hangs, and another is within its grace period")
	n.Delete("patient")
	awaitLine("calls", `StopContainer +default/patient +patient +kubelet .* waiting`, n.LedgerCommand("calls")...)
	hold := n.Hold(node.RuncKill, "hung")
	n.Delete("hung")
	hold.Await()

	t.Log("meanwhile the network plugin breaks")
	n.Run("rm", node.CNIPlugins+"/host-local")
	n.WriteProgram(node.CNIPlugins+"/host-local", "#!/bin/sh\necho '{\"code\": 11, \"msg\": \"the address store is on fire\"}'; exit 1\n")
	n.Create(node.NewPod("offline", always, node.Forever))
	awaitLine("calls", `RunPodSandbox +default/offline .* kubelet .*on fire`, n.LedgerCommand("calls")...)
	awaitLine("inspect", `failed call +RunPodSandbox: .*on fire`, n.LedgerCommand("inspect", "offline")...)
	awaitLine("doctor", `warning +calls +\w+ in pod default/offline keeps failing: .*on fire`, doctor...)

	t.Log("the stop that hangs has had its time")
	awaitLine("calls", `StopContainer +default/hung +hung +kubelet .* STUCK`, n.LedgerCommand("calls")...)
	awaitLine("doctor", `FAULT +calls +StopContainer of hung in pod default/hung has had no answer for \w+$`, doctor...)
	expect(t, "stuck calls", n.Metric(proxyMetrics, "cri_ledger_stuck_calls"), 1)
	expect(t, "the stuck call is named", n.Metric(proxyMetrics, `cri_ledger_stuck_call_seconds{method="StopContainer",pod_name="hung",pod_namespace="default"}`) >= 30, true)
	n.Await("a line in the log", func() bool {
		return len(proxyLog(n, func(l logLine) bool { return l.Msg == "stuck call" && l.Pod == "default/hung" })) == 1
	})
	hold.Release()
	awaitLine("inspect", `slow call +StopContainer of hung: took`, n.LedgerCommand("inspect", "hung")...)
	if out := n.Run(n.LedgerCommand("calls")...); strings.Contains(out, "STUCK") {
		t.Errorf("a call is stuck:\n%s", out)
	}
}
