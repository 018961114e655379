package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// otherImage is missing until a test loads it.
const otherImage = "registry.test/other:1"

// startHarmless starts a node for a story that a stock node passes too, in which no call may be refused.
func startHarmless(t *testing.T) *node.Node {
	n := node.Start(t, node.Config{Protected: !*stock})
	t.Cleanup(func() { expectNoRefusal(t, n) })
	return n
}

func TestPodsStartAgainInANewSandbox(t *testing.T) {
	t.Parallel()
	n := startHarmless(t)
	n.Up()
	stopped := node.NewPod("stopped", always, node.Forever)
	stopped.Spec.InitContainers = []corev1.Container{node.NewContainer("init", "true")}
	unstarted := node.NewPod("unstarted", never, "true")
	unstarted.Spec.Containers[0].Image = otherImage
	// CRI-O runs a pause process only for a pod that shares its PID namespace.
	pauseDied := node.NewPod("pause-died", always, node.Forever)
	pauseDied.Spec.ShareProcessNamespace = new(true)
	// CRI-O gives a container that ignores SIGTERM until the call's deadline.
	workLeft := node.NewPod("work-left", onFailure, "trap 'exit 143' TERM; "+node.Gate("never"))
	n.AddStatic(stopped, unstarted, pauseDied, workLeft)
	n.AwaitPhase(running, "stopped", "pause-died", "work-left")
	n.Await("the first sandbox of unstarted", func() bool { return readySandbox(n, "unstarted") != nil })

	t.Log("sandboxes are stopped, or their pause process dies")
	n.Direct().StopSandboxes("stopped", "work-left", "unstarted")
	n.Run("sh", "-c", fmt.Sprint("kill -KILL ", pausePID(n, "pause-died")))
	n.Await("the second sandbox of unstarted", func() bool { return readySandbox(n, "unstarted").GetMetadata().GetAttempt() == 1 })
	n.LoadImageAs(otherImage)
	n.AwaitRuns(2, "stopped", "pause-died", "work-left")
	expect(t, "runs of the init container", n.Runs("init"), 2)

	t.Log("the node reboots, and the runtime keeps its records")
	n.AwaitPhase(succeeded, "unstarted")
	n.Reboot()
	n.Up()
	n.AwaitRuns(3, "stopped", "pause-died", "work-left")
	n.AwaitPhase(running, "stopped", "pause-died", "work-left")

	t.Log("the node reboots, and the runtime is wiped")
	n.RebootWiped()
	n.Up()
	n.AwaitRuns(4, "stopped", "pause-died", "work-left")
	expect(t, "runs of the init container", n.Runs("init"), 4)
}

// pausePID returns the PID, in the node, of the process that holds a pod's sandbox.
func pausePID(n *node.Node, pod string) int {
	request := &runtimeapi.PodSandboxStatusRequest{PodSandboxId: readySandbox(n, pod).GetId(), Verbose: true}
	status, err := n.Direct().PodSandboxStatus(context.Background(), request)
	n.Must(err)
	var info struct{ PID int }
	n.Must(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	if info.PID <= 1 {
		n.Must(fmt.Errorf("the sandbox of %s has no process", pod))
	}
	return info.PID
}

// A manifest that returns has its old UID, but is a new pod.
func TestPodsStartAgainWhenTheirManifestReturns(t *testing.T) {
	t.Parallel()
	n := startHarmless(t)
	n.Up()
	server, once := node.NewPod("server", always, node.Forever), node.NewPod("once", never, "true")
	rolledBack := node.NewPod("rolled-back", never, "true")
	n.AddStatic(server, once, rolledBack)
	n.AwaitPhase(running, "server")
	n.AwaitPhase(succeeded, "once", "rolled-back")
	uids := []string{uidOf(n, "server"), uidOf(n, "once"), uidOf(n, "rolled-back")}

	n.RemoveStatic("server", "once")
	n.AddStatic(node.NewPod("rolled-back", never, "echo the new version"))
	n.AwaitRuns(2, "rolled-back")
	for _, uid := range uids {
		n.Await("the kubelet to clean up "+uid, func() bool { return !n.Exists(podDir(uid)) })
	}
	n.Direct().Prune("server", "once", "rolled-back")
	kubeletCanary(n)

	n.AddStatic(server, once, rolledBack)
	n.AwaitRuns(2, "server", "once")
	n.AwaitRuns(3, "rolled-back")
	expect(t, "UIDs", []string{uidOf(n, "server"), uidOf(n, "once"), uidOf(n, "rolled-back")}, uids)
}

func uidOf(n *node.Node, pod string) string { return string(n.Pod(pod).UID) }

func podDir(uid string) string { return node.KubeletRoot + "/pods/" + uid }

func TestPodsStartAfterAnAttemptFailedOrTimedOut(t *testing.T) {
	t.Parallel()
	n := startHarmless(t)
	n.StartRuntime()
	n.StartProxy()
	n.StartKubelet("--runtime-request-timeout", "2s")
	awaitError := func(pod, part string) {
		n.Await(pod+"'s sandbox to fail", func() bool {
			for line := range strings.Lines(n.Log(node.Kubelet)) {
				if strings.Contains(line, "CreatePodSandbox") && strings.Contains(line, pod) && strings.Contains(line, part) {
					return true
				}
			}
			return false
		})
	}

	t.Log("the network's plugin fails")
	plugins, err := programs.CNI.Dir()
	n.Must(err)
	plugin := filepath.Join(plugins, "host-local")
	n.Run("mount", "--bind", "/bin/false", plugin)
	n.AddStatic(node.NewPod("after-failure", never, "true"))
	awaitError("after-failure", "network")
	n.Run("umount", plugin)

	t.Log("the network's plugin hangs, on its lock")
	const lockFile = "/var/lib/cni/networks/test/lock"
	n.WriteFile(lockFile, "")
	lock, err := programs.Lock(n.Path(lockFile), "the plugin runs")
	n.Must(err)
	n.AddStatic(node.NewPod("after-timeout", never, "true"))
	awaitError("after-timeout", "DeadlineExceeded")
	n.Must(lock.Close())

	// A new kubelet tries again with no backoff, and with its usual timeout.
	n.Kill(node.Kubelet)
	n.StartKubelet()
	n.AwaitPhase(succeeded, "after-failure", "after-timeout")
}

// Only the kubelet holds a static pod's phase, so a new kubelet starts a failed one again.
func TestStaticPodsThatTheKubeletFailedStartAgain(t *testing.T) {
	t.Parallel()
	n := startHarmless(t)
	n.StartRuntime()
	n.StartProxy()
	n.StartKubelet("--node-labels", "fit=yes")

	overdue := node.NewPod("overdue", always, node.Forever)
	overdue.Spec.ActiveDeadlineSeconds = new(int64(6))
	rejected := node.NewPod("rejected", always, node.Forever)
	rejected.Spec.NodeSelector = map[string]string{"fit": "yes"}
	n.AddStatic(overdue, rejected, largePod(n, "preempted", "system-cluster-critical", 2000000000))
	n.AwaitRuns(1, "overdue", "rejected", "preempted")

	t.Log("one pod passes its deadline, and one is preempted")
	n.AddStatic(largePod(n, "critical", "system-node-critical", 2000001000))
	n.AwaitPhase(failed, "overdue", "preempted")
	awaitSandboxesStopped(n, "overdue", "preempted")
	n.RemoveStatic("critical")

	t.Log("a new kubelet starts those, and does not admit the third")
	n.Kill(node.Kubelet)
	n.StartKubelet()
	n.AwaitRuns(2, "overdue", "preempted")
	n.AwaitPhase(failed, "rejected")
	awaitSandboxesStopped(n, "rejected")

	n.Kill(node.Kubelet)
	n.StartKubelet("--node-labels", "fit=yes")
	n.AwaitRuns(2, "rejected")
}

// logind announces a reboot, for which the kubelet kills its pods and marks them Failed.
func TestStaticPodsStartAgainAfterAGracefulShutdown(t *testing.T) {
	t.Parallel()
	n := node.Start(t, node.Config{Protected: !*stock, Systemd: true})
	n.WriteFile(node.Units+"/reboot.target", "[Unit]\nDescription=a reboot that does nothing\n")
	n.WriteFile(node.Units+"/logind.service", "[Service]\nBusName=org.freedesktop.login1\nExecStart=/lib/systemd/systemd-logind\n")
	n.Run("systemctl", "start", "logind.service")
	n.WriteFile("/run/kubelet.d/shutdown.conf", `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
shutdownGracePeriod: 5s
shutdownGracePeriodCriticalPods: 2s
`)
	n.StartRuntime()
	n.StartProxy("--reclaim-grace", "0s")
	n.StartKubelet("--config-dir", "/run/kubelet.d")
	n.AddStatic(node.NewPod("server", always, "trap 'exit 143' TERM; sleep 1000 & wait"))
	n.AwaitPhase(running, "server")

	n.Run("busctl", "call", "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager", "Reboot", "b", "false")
	n.AwaitPhase(failed, "server")
	awaitSandboxesStopped(n, "server")
	n.Reboot()
	n.Up()
	n.AwaitRuns(2, "server")
	expectNoRefusal(t, n)
}

// largePod asks for so much memory that the node has room for only one.
func largePod(n *node.Node, name, class string, priority int32) *corev1.Pod {
	var system unix.Sysinfo_t
	n.Must(unix.Sysinfo(&system))
	pod := node.NewPod(name, always, node.Forever)
	pod.Spec.PriorityClassName, pod.Spec.Priority = class, &priority
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
		corev1.ResourceMemory: *resource.NewQuantity(int64(system.Totalram/3*2), resource.BinarySI),
	}
	return pod
}

// With the spec in hand the proxy could take each of these for finished.
func TestPodsStartAgainThoughTheSpecIsKnown(t *testing.T) {
	t.Parallel()
	const gates = "--feature-gates=ContainerRestartRules=true"
	n := startHarmless(t)
	up := func() {
		n.StartAPIServer(gates)
		n.StartRuntime()
		n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name)
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, gates)
	}
	up()

	withSidecar := node.NewPod("with-sidecar", never, node.Forever)
	sidecar := node.NewContainer("sidecar", inFirstRun("sidecar", node.Gate("exit")+"; exit 0"))
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	withSidecar.Spec.InitContainers = []corev1.Container{sidecar}

	// It exits with 0 when it is stopped.
	probed := node.NewPod("probed", onFailure, node.Forever)
	// Its preStop hook has it exit with 0 before the stop call comes.
	hooked := node.NewPod("hooked", onFailure, inFirstRun("hooked", node.Gate("hook")+"; exit 0"))
	hooked.Spec.TerminationGracePeriodSeconds = new(int64(30))
	hooked.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
		Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "touch /runs/hook.open; sleep 20"}},
	}}
	for _, pod := range []*corev1.Pod{probed, hooked} {
		pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10, FailureThreshold: 1}
		pod.Spec.Containers[0].LivenessProbe.Exec = &corev1.ExecAction{
			Command: []string{"sh", "-c", `[ ! -e /runs/exit.open ] || [ "$(wc -l </runs/` + pod.Name + `)" != 1 ]`},
		}
	}

	ownRule := node.NewPod("own-rule", never, inFirstRun("own-rule", node.Gate("exit")+"; exit 42"))
	ownRule.Spec.Containers[0].RestartPolicy = new(corev1.ContainerRestartPolicyNever)
	ownRule.Spec.Containers[0].RestartPolicyRules = []corev1.ContainerRestartRule{{
		Action:    corev1.ContainerRestartRuleActionRestart,
		ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{42}},
	}}

	const lateImage = "registry.test/late:1"
	initOnly := node.NewPod("init-only", never, "true")
	initOnly.Spec.InitContainers = []corev1.Container{node.NewContainer("init", "true")}
	initOnly.Spec.Containers[0].Image = lateImage

	n.Create(withSidecar, probed, hooked, ownRule, initOnly, node.NewPod("new-image", never, node.Forever))
	n.AddStatic(node.NewPod("mirror-failed", always, node.Forever), node.NewPod("mirror-deleted", always, node.Forever))
	n.AwaitPhase(running, "with-sidecar", "probed", "hooked", "own-rule", "new-image", mirrorOf("mirror-failed"), mirrorOf("mirror-deleted"))
	if n.Protected {
		for _, pod := range []string{"with-sidecar", "probed", "hooked", "own-rule", "new-image", "init-only", "mirror-failed"} {
			awaitLedger(n, pod, "has a spec", func(p *adminpb.InspectPodResponse) bool { return p.GetRestartPolicy() != "" })
		}
	}

	t.Log("a sidecar exits, a probe fails, a restart rule applies, and an image changes")
	n.Open("exit")
	n.LoadImageAs(otherImage)
	n.Run("kubectl", "set", "image", "pod/new-image", "new-image="+otherImage)
	n.AwaitRuns(2, "sidecar", "probed", "hooked", "own-rule", "new-image")

	t.Log("one mirror is Failed and one is deleted, while their static pods are stopped")
	n.Kill(node.Kubelet)
	setPhase(n, mirrorOf("mirror-failed"), failed, "Terminated")
	n.ForceDelete(mirrorOf("mirror-deleted"))
	n.Direct().StopSandboxes("mirror-failed", "mirror-deleted")
	n.Resume(node.Kubelet)
	n.AwaitRuns(2, "mirror-failed", "mirror-deleted")

	t.Log("a reboot wipes the runtime when only an init container has run")
	n.Await("the init container to end", func() bool { return ending(n.Pod("init-only"), "init") != nil })
	n.RebootWiped()
	n.StartRuntime()
	n.LoadImageAs(lateImage)
	n.Stop(node.Runtime)
	up()
	n.AwaitPhase(succeeded, "init-only")
	expect(t, "runs of the main container", n.Runs("init-only"), 1)
}

func mirrorOf(static string) string { return static + "-" + node.Name }

// setPhase writes a pod's phase in the API server, as the kubelet or a controller would.
func setPhase(n *node.Node, name string, phase corev1.PodPhase, reason string) {
	pod := n.Pod(name)
	pod.Status.Phase, pod.Status.Reason = phase, reason
	_, err := n.Pods().UpdateStatus(context.Background(), pod, metav1.UpdateOptions{})
	n.Must(err)
}

// The proxy's source of pods is itself a pod behind the proxy.
func TestAPIServerBehindTheProxyComesUpAfterAReboot(t *testing.T) {
	t.Parallel()
	n := startHarmless(t)
	// The image has no API server, so the pod runs the node's.
	apiServer := node.NewPod("apiserver", always, "exec chroot /host "+strings.Join(n.APIServerCommand(), " "))
	apiServer.Spec.HostNetwork = true
	apiServer.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"SYS_CHROOT"}},
	}
	mount(apiServer, "/host", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}})
	n.AddStatic(apiServer)

	for boot := 1; boot <= 2; boot++ {
		if boot > 1 {
			n.RebootWiped()
		}
		n.Install(programs.ControlPlane)
		n.StartEtcd()
		n.StartRuntime()
		n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name)
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig)
		n.Await("the API server", n.APIServerReady())
		if n.Protected {
			awaitSynced(n, "api-server")
		}
		expect(t, "runs of the API server", n.Runs("apiserver"), boot)
	}
}
