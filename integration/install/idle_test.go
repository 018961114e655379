package install

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// The stories take turns with enable and disable, so each needs the one before.
func TestTheKubeletIsRestartedOnlyWhenThatCutsNothing(t *testing.T) {
	t.Parallel()
	var pulls *node.SlowRegistry
	h := newHost(t, kubeadm, func(n *node.Node) { pulls = n.StartSlowRegistry() })
	h.EnableHolds()
	h.follow("Install")
	for _, story := range []struct {
		name string
		play func(*host)
	}{
		{"a killed enable leaves no kubelet frozen", killedWhileFrozen},
		{"enable waits for a start that begins after its first look", enableInAStart},
		{"disable waits for a postStart and a preStop hook", disableInHooks},
		{"enable waits for the hook, the stop and the pull after a failed probe", func(h *host) { enableInALivenessStop(h, pulls) }},
		{"disable waits for a pod that a new kubelet would not admit", disableBesideAnUnwelcomePod},
	} {
		if !t.Run(story.name, func(t *testing.T) { story.play(h.with(t)) }) {
			return
		}
	}
}

// A command runs beside the story.
type command struct {
	h   *host
	log string
}

func (h *host) begin(name, script string) command {
	h.t.Helper()
	c := command{h, "/var/log/" + name + ".out"}
	h.Run("sh", "-c", "("+script+"; echo exit code $?) >"+c.log+" 2>&1 &")
	return c
}

func (c command) awaitSaying(words string) {
	c.h.t.Helper()
	var out string
	node.Within(node.Patience, func() bool {
		out = c.h.ReadFile(c.log)
		return strings.Contains(out, words) || strings.Contains(out, "exit code")
	})
	if !strings.Contains(out, words) {
		c.h.t.Fatalf("no %q in:\n%s", words, out)
	}
}

// before returns a PATH on which a script runs ahead of each call of a program.
func (h *host) before(program, script string) string {
	dir := "/run/before-" + program
	h.WriteProgram(dir+"/"+program, "#!/bin/sh\n"+script+"\nexec /usr/bin/"+program+" \"$@\"\n")
	return "PATH=" + dir + ":$PATH "
}

func killedWhileFrozen(h *host) {
	kubelet := h.property("kubelet", "MainPID")
	isFrozen := "grep -q '^State:.T' /proc/" + kubelet + "/status"
	h.begin("killed", h.before("journalctl", "! "+isFrozen+" || kill -KILL $PPID")+"cri-ledger enable").awaitSaying("exit code 137")
	h.Await("the kubelet to thaw", func() bool { return !h.Succeeds("sh", "-c", isFrozen) })
	same(h.t, "the kubelet's process", h.property("kubelet", "MainPID"), kubelet)
}

func enableInAStart(h *host) {
	h.WriteFile("/run/no-freeze", "")
	enable := h.begin("in-start", h.before("systemd-run", "echo about to freeze >>/var/log/in-start.out; while [ -e /run/no-freeze ]; do sleep 0.1; done")+"cri-ledger enable")
	enable.awaitSaying("about to freeze")
	start := h.Hold(node.RuncStart, "job")
	h.Create(node.NewPod("job", corev1.RestartPolicyNever, "sleep 1"))
	start.Await()
	h.Run("rm", "/run/no-freeze")
	enable.awaitSaying("waiting: container job of pod default/job is being started")
	start.Release()
	enable.awaitSaying("exit code 0")
	h.AwaitPhase(corev1.PodSucceeded, "job")
	same(h.t, "runs", h.runs("job"), "1")
	h.Run("sh", "-c", "ls /var/log/containers/job_*")
}

func disableInHooks(h *host) {
	hook := func(name string) *corev1.LifecycleHandler {
		script := node.Note("hooked", name) + "; " + node.Gate(name) + "; " + node.Note("hooked", name+"-ended")
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}
	}
	pod := node.NewPod("hooked", corev1.RestartPolicyNever, node.Forever)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(200))
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: hook("post"), PreStop: hook("pre")}
	h.Create(pod)
	h.AwaitNote("post", "hooked")
	kubelet := h.property("kubelet", "MainPID")
	disable := h.begin("in-hooks", "cri-ledger disable")
	disable.awaitSaying("container hooked of pod default/hooked is in its postStart hook")
	h.Delete("hooked")
	h.Open("post")
	h.AwaitNote("pre", "hooked")
	disable.awaitSaying("container hooked of pod default/hooked is being stopped")
	same(h.t, "the kubelet's process", h.property("kubelet", "MainPID"), kubelet)
	h.Open("pre")
	disable.awaitSaying("exit code 0")
	same(h.t, "the hooks", strings.Join(h.Notes("hooked"), " "), "post post-ended pre pre-ended")
}

func enableInALivenessStop(h *host, pulls *node.SlowRegistry) {
	pod := node.NewPod("probed", corev1.RestartPolicyOnFailure, "trap '"+node.Note("probed", "signalled")+"; "+node.Gate("flushed")+"; exit 0' TERM; sleep 1000 & wait")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(200))
	pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "[ -e /runs/flushed.open ]"}}},
		InitialDelaySeconds: 1, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: 1,
	}
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
		Exec: &corev1.ExecAction{Command: []string{"sh", "-c", node.Note("probed", "draining") + "; " + node.Gate("drained")}},
	}}
	node.Pulling(&pod.Spec.Containers[0])
	pulls.Release()
	h.Create(pod)
	h.AwaitNote("draining", "probed")
	pulls.Hold()
	enable := h.begin("in-stop", "cri-ledger enable")
	enable.awaitSaying("container probed of pod default/probed runs a command that may be its preStop hook")
	h.Open("drained")
	enable.awaitSaying("container probed of pod default/probed is being stopped")
	h.Open("flushed")
	enable.awaitSaying("container probed of pod default/probed was stopped, and the kubelet has yet to restart it")
	pulls.Release()
	enable.awaitSaying("exit code 0")
	h.AwaitRuns(2, "probed") // a kubelet that forgot the probe would take code 0 for a success
}

func disableBesideAnUnwelcomePod(h *host) {
	h.Run("kubectl", "label", "nodes", "--all", "pool=batch")
	pod := node.NewPod("selective", corev1.RestartPolicyNever, node.Gate("selective"))
	pod.Spec.NodeSelector = map[string]string{"pool": "batch"}
	h.Create(pod)
	h.AwaitPhase(corev1.PodRunning, "selective")
	h.Run("kubectl", "label", "nodes", "--all", "pool-")
	disable := h.begin("unwelcome", "cri-ledger disable")
	disable.awaitSaying("pod default/selective no longer matches the node's labels")
	h.Open("selective")
	disable.awaitSaying("exit code 0")
	same(h.t, "its phase", string(h.Phase("selective")), "Succeeded")
}
