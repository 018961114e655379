package integration

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// onBoth plays a story against harm: it must end the same way with the proxy as without it.
func onBoth(t *testing.T, config node.Config, story func(*testing.T, *node.Node)) {
	for _, config.Protected = range []bool{false, true} {
		t.Run(config.Kind(), func(t *testing.T) { story(t, node.Start(t, config)) })
	}
}

// shortGrace is no shorter than the time between two of the proxy's looks at the node.
const shortGrace = "--reclaim-grace=1s"

// letProxyAct waits until a proxy with shortGrace has done what it is going to do
// about the node as it is. It has had a look by the end of one canary's grace,
// and whatever grace began then ends before the next canary's.
func letProxyAct(n *node.Node) {
	if n.Protected {
		reclaimerCanary(n)
		reclaimerCanary(n)
	}
}

// awaitSpec waits until the proxy, if there is one, knows a pod by this restart policy.
func awaitSpec(n *node.Node, pod string, policy corev1.RestartPolicy) {
	if n.Protected {
		awaitLedger(n, pod, "has the policy "+string(policy), func(p *adminpb.InspectPodResponse) bool { return p.GetRestartPolicy() == string(policy) })
	}
}

// A witness is a Never pod whose last act is to write down what it has of its files and its network.
type witness struct {
	*node.Node
	uid, sandbox string
	addresses    []string
	kept         map[string]keeps
}

// startWitness starts one under the name job. It exits with 0 when it is stopped.
func startWitness(n *node.Node) witness {
	pod := podWithScratch("job", never, "trap 'exit 0' TERM; "+node.Gate("end")+
		"; cat /disk/file /memory/file /sys/class/net/eth0/operstate >/runs/job.saw 2>&1")
	pod.Spec.Containers[0].ImagePullPolicy = corev1.PullIfNotPresent
	n.Create(pod)
	n.AwaitPhase(running, "job")
	awaitScratch(n, "job")
	awaitSpec(n, "job", never)
	uid := uidOf(n, "job")
	return witness{n, uid, readySandbox(n, "job").GetId(), n.HoldingsOf("job", uid).Addresses, keptBy(n, map[string]string{"job": uid})}
}

// expectIntact ends the test if the pod has lost anything.
func (w witness) expectIntact(t *testing.T) {
	t.Helper()
	expect(t, "the job's ready sandbox", readySandbox(w.Node, "job").GetId(), w.sandbox)
	expect(t, "the job's addresses", w.HoldingsOf("job", w.uid).Addresses, w.addresses)
	expect(t, "what the job keeps", keptBy(w.Node, map[string]string{"job": w.uid}), w.kept)
	if t.Failed() {
		t.FailNow()
	}
}

// expectSuccess lets the pod finish.
func (w witness) expectSuccess(t *testing.T, runs int) {
	t.Helper()
	w.Open("end")
	awaitEnd(w.Node, "job")
	expect(t, "fate", fateOf(w.Node, "job", "job"), fate{succeeded, 0, runs})
	expect(t, "what the job saw at its end", w.ReadFile("/var/lib/runs/job.saw"), "scratch\nscratch\nup\n")
}

func awaitEnd(n *node.Node, pod string) {
	n.Await(pod+" to end", func() bool { return slices.Contains([]corev1.PodPhase{succeeded, failed}, n.Phase(pod)) })
}

// containerd, started on a full disk, leaves a running container out of CRI until its next start.
func TestJobIsUnharmedWhileTheRuntimeHidesItsContainer(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		const disk = "/var/lib/containerd/io.containerd.grpc.v1.cri"
		n.Run("mkdir", "-p", disk)
		n.Run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk)
		n.UpInCluster(shortGrace)
		job := startWitness(n)

		t.Log("with the kubelet down, containerd restarts on a full disk")
		n.Kill(node.Kubelet)
		if _, err := n.Try("cp", "/dev/zero", disk+"/fill"); err == nil {
			t.Fatal("the disk did not fill")
		}
		n.Stop(node.Runtime)
		n.Resume(node.Runtime)
		expect(t, "the job's containers that the runtime lists", len(n.Direct().Containers("job")), 0)
		n.Run("rm", disk+"/fill")
		if n.Protected {
			n.Await("the proxy to reach the runtime", func() bool {
				_, err := n.CRI(n.Socket()).Version(t.Context(), &runtimeapi.VersionRequest{})
				return err == nil
			})
		}
		letProxyAct(n)
		job.expectIntact(t)

		t.Log("containerd restarts with room, and the kubelet returns")
		n.Stop(node.Runtime)
		n.Resume(node.Runtime)
		expect(t, "the runtime shows the job as running", isRunning(n, "job"), true)
		n.Resume(node.Kubelet)
		kubeletCanary(n)
		job.expectIntact(t)
		job.expectSuccess(t, 1)
		expectNoRefusal(t, n)
	})
}

// The proxy sees a Never container exit, but not the kubelet's stop call that made it.
func TestPodKeepsItsFilesInASlowPullWhileTheKubeletBypassesTheProxy(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		registry := n.StartSlowRegistry()
		n.StartAPIServer()
		n.StartRuntime()
		n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name, shortGrace)
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--container-runtime-endpoint", "unix://"+n.RuntimeSocket())
		job := startWitness(n)
		letProxyAct(n)

		n.Run("kubectl", "set", "image", "pod/job", "job="+otherImage)
		n.Await("the pull to begin", registry.Asked)
		expect(t, "the job runs during the pull", isRunning(n, "job"), false)
		letProxyAct(n)
		job.expectIntact(t)

		registry.Release()
		n.AwaitRuns(2, "job")
		job.expectSuccess(t, 2)
	})
}

// With the kubelet stopped, its root is copied to a new disk and emptied, and the new disk is mounted in its place.
func TestFinishedPodStaysFinishedWhenTheKubeletsRootMoves(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		const newDisk = "/var/lib/new-disk"
		n.Up(shortGrace)
		n.AddStatic(node.NewPod("job", never, "true"), podWithScratch("server", always, node.Forever))
		n.AwaitPhase(succeeded, "job")
		n.AwaitPhase(running, "server")
		awaitSandboxesStopped(n, "job")
		uid := uidOf(n, "job")

		n.Stop(node.Kubelet)
		n.Run("cp", "-a", node.KubeletRoot, newDisk)
		// The server's tmpfs keeps pods itself from going, as any pod's token does in a cluster.
		_, err := n.Try("sh", "-c", "rm -rf "+node.KubeletRoot+"/*")
		if !n.Exists(node.KubeletRoot+"/pods") || n.Exists(podDir(uid)) {
			t.Fatalf("the old root should keep pods, without the job's directory: %v", err)
		}
		letProxyAct(n)

		n.Run("mount", "--bind", newDisk, node.KubeletRoot)
		n.Resume(node.Kubelet)
		kubeletCanary(n)
		awaitEnd(n, "job")
		n.AwaitPhase(running, "server")
		expect(t, "fates", fatesOf(n, "job", "server"), fates{"job": {succeeded, 0, 1}, "server": {running, 0, 1}})
		expectNoRefusal(t, n)
	})
}

// kubeadm reset removes the records through the runtime's own socket, and empties
// the kubelet's root. The same manifest then makes a new pod with the old UID.
func TestFinishedPodRunsAgainAfterANodeReset(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.Up(shortGrace)
		n.AddStatic(node.NewPod("bootstrap", never, "true"))
		n.AwaitPhase(succeeded, "bootstrap")
		awaitSandboxesStopped(n, "bootstrap")
		uid := uidOf(n, "bootstrap")

		n.Kill(node.Kubelet)
		n.Direct().StopSandboxes()
		n.Direct().Prune()
		n.Run("sh", "-c", "rm -rf "+node.KubeletRoot+"/*")
		letProxyAct(n)

		n.Resume(node.Kubelet)
		awaitEnd(n, "bootstrap")
		kubeletCanary(n)
		expect(t, "UID", uidOf(n, "bootstrap"), uid)
		expect(t, "fate", fateOf(n, "bootstrap", "bootstrap"), fate{succeeded, 0, 2})
		expectNoRefusal(t, n)
	})
}

// The backup has two pods as running. Since then one has finished and the other was deleted.
func TestDeletedPodStartsAgainWhenEtcdIsRestored(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		const data, backup = "/var/lib/etcd", "/var/lib/etcd-backup"
		n.UpInCluster(shortGrace)
		n.Create(node.NewPod("server", always, node.Forever), node.NewPod("job", never, node.Gate("end")))
		n.AwaitPhase(running, "server", "job")
		awaitSpec(n, "server", always)
		uid := uidOf(n, "server")
		thaw := n.Freeze(node.Etcd)
		n.Run("cp", "-a", data, backup)
		thaw()

		n.Open("end")
		n.Run("kubectl", "delete", "pod", "server")
		n.AwaitPhase(succeeded, "job")
		n.Await("the kubelet to clean up the server", func() bool { return !n.Exists(podDir(uid)) })
		letProxyAct(n)
		// The kubelet's collector would take up to a minute.
		n.Direct().Prune("server")

		t.Log("etcd is restored, and the API server and the kubelet are restarted")
		n.Kill(node.Kubelet)
		n.Kill(node.APIServer)
		n.Kill(node.Etcd)
		n.Run("rm", "-r", data)
		n.Run("mv", backup, data)
		n.Resume(node.Etcd)
		n.Resume(node.APIServer)
		expect(t, "the restored server's UID", uidOf(n, "server"), uid)
		expect(t, "the restored job's phase", n.Phase("job"), running)
		n.Resume(node.Kubelet)

		// Deferred, as a refusal also explains a wait that fails.
		defer expectNoRefusal(t, n)
		n.AwaitRuns(2, "server")
		awaitEnd(n, "job")
		n.AwaitPhase(running, "server")
		expect(t, "fates", fatesOf(n, "server", "job"), fates{"server": {running, 0, 2}, "job": {succeeded, 0, 1}})
	})
}

// The runtime keeps no record of a container that it failed to start, so the kubelet tries again.
func TestJobRunsAfterTheRuntimeFailsItsFirstStart(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		endpoint := "unix://" + startRuntimeThatFailsOneStart(t, n)
		n.StartProxy("--runtime-endpoint", endpoint)
		if n.Protected {
			endpoint = "unix://" + n.ProxySocket()
		}
		n.StartKubelet("--container-runtime-endpoint", endpoint, "--sync-frequency", "1s")

		n.AddStatic(node.NewPod("job", never, "true"))
		awaitEnd(n, "job")
		expect(t, "a start has failed", !n.Exists(failNextStart), true)
		expect(t, "fate", fateOf(n, "job", "job"), fate{succeeded, 0, 1})
		expectNoRefusal(t, n)
	})
}

// A static pod whose manifest sets its UID keeps its first mirror, so an edit leaves the proxy with a wrong spec.
func TestValveLetsAPodRestartThoughItsSpecIsStale(t *testing.T) {
	t.Parallel()
	// A kubelet with the Pods API would give the proxy the true spec.
	onBoth(t, node.Config{Kubelet: "1.34"}, func(t *testing.T, n *node.Node) {
		// Each refusal would double the container's crash backoff, from 10 seconds.
		n.WriteFile("/run/kubelet.d/backoff.conf", `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
`)
		n.StartAPIServer()
		n.StartRuntime()
		// However slow the machine, the valve comes before the reclaimer.
		n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name, "--reclaim-grace", "1h")
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--config-dir", "/run/kubelet.d")
		pod := node.NewPod("server", never, inFirstRun("server", node.Gate("exit")+"; exit 0"))
		pod.UID = "set-by-the-manifest"
		n.AddStatic(pod)
		n.AwaitPhase(running, "server", mirrorOf("server"))
		awaitSpec(n, "server", never)
		sandbox := readySandbox(n, "server").GetId()

		pod.Spec.RestartPolicy = always
		n.AddStatic(pod)
		n.Await("the kubelet to read the edit", func() bool { return n.Pod("server").Spec.RestartPolicy == always })
		// A sync that began before the edit waits for the next relist, and would end the pod by the old policy.
		kubeletCanary(n)
		n.Open("exit")
		// After a refusal the kubelet waits 10 to 15 seconds, unless the pod changes.
		// Three relists leave it time to read whatever the proxy shows it.
		edited := relists(n)
		n.Await("the second run", func() bool {
			if now := relists(n); now >= edited+3 {
				edited, pod.Labels = now, map[string]string{"edit": fmt.Sprint(now)}
				n.AddStatic(pod)
			}
			return n.Runs("server") > 1
		})
		n.Await("the second run to be reported", func() bool {
			return slices.ContainsFunc(n.Pod("server").Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
				return s.RestartCount > 0 && s.State.Running != nil
			})
		})
		expect(t, "the mirror's policy", n.Pod(mirrorOf("server")).Spec.RestartPolicy, never)
		expect(t, "fate", fateOf(n, "server", "server"), fate{running, 0, 2})
		expect(t, "the ready sandbox", readySandbox(n, "server").GetId(), sandbox)
		if n.Protected {
			logged := func(message string) int { return len(proxyLog(n, func(l logLine) bool { return l.Msg == message })) }
			expect(t, "calls that were let through", logged("let through"), 1)
			if refusals := logged("refused"); refusals < 1 || refusals > 5 {
				t.Errorf("%d calls were refused, want 1 to 5", refusals)
			}
		}
	})
}

// The shim is runc's under Kata's name, so the search finds no process of either container, as it never would under Kata.
func TestLostContainerOfAnotherKindOfRuntimeMayStillRun(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	n := node.Start(t, protected)
	command := n.RuntimeCommand()
	config := command[len(command)-1]
	n.WriteFile(config, n.ReadFile(config)+`[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.vm]
  runtime_type = "io.containerd.kata.v2"
`)
	n.Run("ln", "-s", "containerd-shim-runc-v2", node.Bin+"/containerd-shim-kata-v2")
	n.StartDaemon(node.Runtime, func() bool { return n.Succeeds("ctr", "version") }, command...)
	n.LoadImage()
	n.StartProxy(shortGrace)
	proxy := n.CRI(n.Socket())
	for name, handler := range map[string]string{"plain": "", "machine": "vm"} {
		pod := node.SandboxConfig(name)
		sandbox, err := proxy.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: pod, RuntimeHandler: handler})
		n.Must(err)
		proxy.RunContainer(sandbox.GetPodSandboxId(), pod, name, node.Forever)
	}

	n.Stop(node.Proxy)
	n.Direct().StopSandboxes()
	n.Direct().Prune()
	n.Restart(node.Runtime) // which keeps its events for a listener that comes late
	n.Resume(node.Proxy)
	awaitReclaimed(n, "plain")
	awaitHeld(n, "machine", "may still run")
	letProxyAct(n)
	expect(t, "what may still run", n.LedgerPod("machine").GetPod().GetRunning(), []string{"machine"})
}
