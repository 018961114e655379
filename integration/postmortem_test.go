package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func ownedBy(pod *corev1.Pod, kind string) *corev1.Pod {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "nightly", UID: "owner", Controller: new(true)}}
	return pod
}

func withSidecar(pod *corev1.Pod, name, script string) *corev1.Pod {
	sidecar := node.NewContainer(name, script)
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, sidecar)
	return pod
}

// The stories share a node, and each leaves it with no pod of the API server's.
func TestTheOperatorLearnsWhatHappened(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.UpInCluster("--keep-logs", "16KiB", "--reclaim-grace", "1s")
	t.Run("of why pods ended", func(t *testing.T) { playCauses(t, n.With(t)) })
	t.Run("of a Terminating pod", func(t *testing.T) { playTerminating(t, n.With(t)) })
	t.Run("of a pod that was pruned and deleted", func(t *testing.T) { playPostMortem(t, n.With(t)) })
	t.Run("through kubectl", func(t *testing.T) { playPlugin(t, n.With(t)) })
	t.Run("of a drain", func(t *testing.T) { playDrain(t, n.With(t)) })
}

// containerd 1.6 drops the end of a burst of output that comes just before an exit.
func playPostMortem(t *testing.T, n *node.Node) {
	pod := ownedBy(node.NewPod("main", never, "seq 9999 >&2; "+node.Gate("fail")+"; echo out of luck >&2; exit 7"), "Job")
	pod.Spec.InitContainers = []corev1.Container{node.NewContainer("setup", "echo set up")}
	typo := node.NewPod("typo", never, "")
	typo.Spec.Containers[0].Command = []string{"/no-such-program"}
	n.Create(withSidecar(pod, "helper", node.Forever))
	n.AwaitPhase(running, "main")
	n.Open("fail")
	if !onCRIO() { // which keeps no record of a failed start
		n.Create(typo)
		n.AwaitPhase(failed, "typo")
	}
	n.AwaitPhase(failed, "main")
	reported := ending(n.Pod("main"), "main")
	awaitSandboxesStopped(n)
	n.Await("the proxy to hear of the phase", func() bool { return listed(n, "main") == "Failed by api-server" })
	n.Direct().Prune()
	awaitLedger(n, "main", "has lost its records", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetTombstones() > 0 })
	n.Run("kubectl", "delete", "pods", "--all", "--timeout", "60s")
	awaitLedger(n, "main", "is gone and reclaimed", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetGone() && p.GetPod().GetReclaimed() })
	n.Run("sh", "-c", "rm -rf /var/log/pods/*")
	n.Stop(node.Proxy)
	n.Resume(node.Proxy)

	after := n.LedgerPod("main")
	t.Log("\n" + n.Run(n.LedgerCommand("inspect", "main")...))
	expect(t, "the owner", after.GetPod().GetOwner(), "Job/nightly")
	ends := map[string]string{}
	for _, c := range after.GetContainers() {
		ends[c.GetName()] = strings.TrimSpace(fmt.Sprint(c.GetImage(), " ", c.GetExitCode(), " ", c.GetReason(), " ", c.GetStoppedBy()))
		if c.GetName() == "main" {
			expect(t, "its start", c.GetStartedAt().AsTime().Truncate(time.Second), reported.StartedAt.UTC())
			expect(t, "its end", c.GetFinishedAt().AsTime().Truncate(time.Second), reported.FinishedAt.UTC())
		}
	}
	expect(t, "the ends", ends, map[string]string{"setup": node.Image + " 0 Completed", "helper": node.Image + " 0 Completed kubelet", "main": node.Image + " 7 Error"})
	if !onCRIO() {
		expectIn(t, "the message of a failed start", n.LedgerPod("typo").GetContainers()[0].GetMessage(), "no such file")
	}
	expect(t, "rows of pods", len(linesWith(n.Run(n.LedgerCommand("pods")...), `main +Failed +7 +yes +done .* container main exited with code 7$`)), 1)
	expect(t, "exits in the log", len(proxyLog(n, func(l logLine) bool { return l.Msg == "exited" && l.Pod == "default/main" })), 3)
	expectIn(t, "incidents", n.Run(n.LedgerCommand("incidents")...), "Prevented:  0 second runs and 0 wrong results")
	expect(t, "Events for a harmless prune", n.Run("kubectl", "get", "events", "--field-selector", "reason=RecordRestored,involvedObject.name=main", "-o", "name"), "")

	log := n.Run(n.LedgerCommand("logs", "main", "-c", "main")...)
	expectIn(t, "the log", log, "9998\n9999", "out of luck")
	expect(t, "it is only the tail", len(log) < 16<<10 && !strings.Contains(log, "stdout"), true)
	expect(t, "the init container's log", n.Run(n.LedgerCommand("logs", "main", "-c", "setup")...), "set up")
	_, err := n.Try(n.LedgerCommand("logs", "main")...)
	expectIn(t, "logs with no container", fmt.Sprint(err), "helper, main, setup")
}

func playDrain(t *testing.T, n *node.Node) {
	slow := node.NewPod("slow", always, "trap '"+node.Gate("flushed")+"; exit 0' TERM; sleep 1000 & wait")
	escorted := withSidecar(node.NewPod("escorted", never, node.Gate("escorted")), "escort", "trap '"+node.Gate("flushed")+"; exit 0' TERM; sleep 1000 & wait")
	slow.Spec.TerminationGracePeriodSeconds, escorted.Spec.TerminationGracePeriodSeconds = new(int64(600)), new(int64(600))
	n.Create(slow, escorted, ownedBy(node.NewPod("agent", always, node.Forever), "DaemonSet"))
	n.AddStatic(node.NewPod("static", always, node.Forever))
	n.AwaitPhase(running, "slow", "escorted", "agent", "static")

	n.Open("escorted")
	awaitLedger(n, "escorted", "has succeeded", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetPhase() == "Succeeded" })
	n.Delete("slow")
	n.Await("the stop", func() bool { return strings.Contains(n.Run(n.LedgerCommand("calls")...), "default/slow") })
	n.ForceDelete("slow")
	awaitLedger(n, "slow", "is gone", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetGone() })
	out, err := n.Try(n.LedgerCommand("wait", "--drained", "--timeout", "1s")...)
	expectIn(t, "the error", fmt.Sprint(err), "exit status 124", "2 pods are not reclaimed")
	expectIn(t, "the pods that are named", out, "still running: slow", "sidecar escort still runs")

	n.Open("flushed")
	n.Run(n.LedgerCommand("wait", "--drained", "--timeout", "80s")...)
	expect(t, "the pods that a drain leaves run", isRunning(n, "agent") && isRunning(n, "static"), true)
}

// What observe mode reports as having happened, enforce mode reports as prevented.
func TestIncidentsAreTheCaseForEnforcing(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.UpInCluster("--mode", "observe")
	story := func(mode string) (got map[string]string) {
		names := []string{mode + "-never", mode + "-retry"}
		n.Create(ownedBy(node.NewPod(names[0], never, node.Gate(mode)), "Job"), node.NewPod(names[1], onFailure, node.Gate(mode)), node.NewPod(mode+"-early", never, "true"))
		n.AwaitPhase(running, names...)
		n.Await("a pod to be reported", func() bool { return listed(n, mode+"-early") == "Succeeded by api-server" })
		awaitSandboxesStopped(n, mode+"-early")
		n.Kill(node.Kubelet)
		n.Open(mode)
		for _, name := range names {
			n.Await(name+" to end", func() bool { return listed(n, name) == "Succeeded by spec" })
		}
		n.Direct().StopSandboxes(names...)
		n.Direct().Prune(append(names, mode+"-early")...)
		awaitLedger(n, names[1], "has lost its records", func(p *adminpb.InspectPodResponse) bool { return p.GetPod().GetTombstones() == 2 })
		n.Resume(node.Kubelet)
		for _, name := range names {
			n.Await(name+" to be reported", func() bool { return strings.HasSuffix(listed(n, name), "by api-server") })
		}
		t.Logf("%s mode: %+v\n%s", mode, fatesOf(n, names...), n.Run(n.LedgerCommand("incidents")...))
		reply, err := n.Admin().ListIncidents(t.Context(), &adminpb.ListIncidentsRequest{})
		n.Must(err)
		got = map[string]string{}
		for _, in := range reply.GetIncidents() {
			if name, found := strings.CutPrefix(in.GetName(), mode+"-"); found {
				got[name] += fmt.Sprint(in.GetKind(), map[bool]string{true: " prevented"}[in.GetPrevented()], map[bool]string{true: " and a retry"}[in.GetJobRetries()])
			}
		}
		return got
	}

	expect(t, "in observe mode", story("observe"), map[string]string{"never": "wrong result and a retry", "retry": "second run"})
	expect(t, "the truth", fatesOf(n, "observe-never", "observe-retry"), fates{"observe-never": {failed, 137, 1}, "observe-retry": {succeeded, 0, 2}})
	events := func() []string {
		return slices.Sorted(strings.FieldsSeq(n.Run("kubectl", "get", "events", "--field-selector", "source=cri-ledger", "-o", "jsonpath={range .items[*]}{.involvedObject.name}:{.reason} {end}")))
	}
	n.Await("an Event for each", func() bool { return len(events()) == 2 })
	n.Stop(node.Proxy)
	n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name, "--pod-events=false")
	expect(t, "in enforce mode", story("enforce"), map[string]string{"never": "wrong result prevented", "retry": "second run prevented"})
	expectIn(t, "the sum", n.Run(n.LedgerCommand("incidents")...), "Harmless:   2 pruned pods")
	expect(t, "Events, which were turned off after the first story", events(), []string{"observe-never:WrongResult", "observe-retry:SecondRun"})
}
