package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func needForgottenExits(t *testing.T) {
	if needContainerd(t); keepsExits() {
		node.Skip(t, errors.New("this containerd keeps an exit across its restart"))
	}
}

func gatedJob(name string, policy corev1.RestartPolicy, code int) *corev1.Pod {
	return node.NewPod(name, policy, fmt.Sprintf("%s; exit %d", node.Gate(name), code))
}

// processesOf returns the folders in /proc of a container's processes that have not ended.
func processesOf(n *node.Node, id string) []string {
	all, err := filepath.Glob(n.Path("/proc/[0-9]*"))
	n.Must(err)
	return slices.DeleteFunc(all, func(dir string) bool {
		cgroups, _ := os.ReadFile(dir + "/cgroup") // it may have ended
		command, _ := os.ReadFile(dir + "/cmdline")
		return !strings.Contains(string(cgroups), id) || len(command) == 0 || strings.Contains(string(command), "conmon")
	})
}

// endJobs opens the gates of running containers, given by name with their ids, and asks no runtime whether they have ended.
func endJobs(n *node.Node, ids map[string]string, names ...string) {
	for _, name := range names {
		n.Open(name)
	}
	for _, name := range names {
		n.Await(name+" to end", func() bool { return len(processesOf(n, ids[name])) == 0 })
	}
}

func runJobs(n *node.Node, pods ...*corev1.Pod) (ids map[string]string) {
	n.Create(pods...)
	ids = map[string]string{}
	for _, pod := range pods {
		n.AwaitPhase(running, pod.Name)
		ids[pod.Name] = runningContainer(n, pod.Name)
	}
	return ids
}

func awaitExitInLedger(n *node.Node, pods ...string) {
	for _, name := range pods {
		if n.Protected {
			awaitLedger(n, name, "its exit", func(p *adminpb.InspectPodResponse) bool { return p.GetContainers()[0].ExitCode != nil })
		}
	}
}

// awaitOutcomes is awaitVerdict, and for a pod that has run only once its terminal phase.
func awaitOutcomes(n *node.Node, pods []string) {
	awaitVerdict(n, pods...)
	for _, name := range pods {
		n.Await("the end of "+name, func() bool { return n.Runs(name) > 1 || n.Phase(name) == succeeded || n.Phase(name) == failed })
	}
}

func TestJobsThatEndWhileContainerdIsDownKeepTheirResults(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	want := fates{
		"good": {succeeded, 0, 1}, "bad": {failed, 3, 1}, "real255": {failed, 255, 1}, "hungry": {failed, 137, 1}, "unwatched": {failed, 4, 1},
		"cut-short": {failed, 1, 1}, "cut-long": {failed, 137, 1}, "cut-before": {succeeded, 0, 1},
	}
	spared := []string{"real255", "cut-before"}
	if keepsExits() {
		spared = append(spared, "good", "bad", "hungry", "unwatched", "cut-short")
	}
	contrast(t, want, spared, func(t *testing.T, n *node.Node) fates {
		n.UpInCluster()
		n.EnableHolds()
		hungry := node.NewPod("hungry", never, node.Gate("hungry")+"; exec dd if=/dev/zero of=/dev/null bs=200M")
		hungry.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
		ids := runJobs(n, gatedJob("good", onFailure, 0), gatedJob("bad", never, 3), gatedJob("real255", never, 255), hungry, gatedJob("unwatched", never, 4))

		holds := []node.Hold{n.Hold(node.RuncStarted, "cut-short"), n.Hold(node.RuncStarted, "cut-long"), n.Hold(node.RuncStart, "cut-before")}
		n.Create(node.NewPod("cut-short", never, "exit 1"), node.NewPod("cut-long", never, node.Forever), node.NewPod("cut-before", never, "true"))
		for _, hold := range holds {
			hold.Await()
		}
		n.AwaitRuns(1, "cut-short", "cut-long")
		n.Kill(node.Runtime)
		for _, hold := range holds {
			hold.Release()
		}
		endJobs(n, ids, "good", "bad", "real255", "hungry")
		n.Kill(node.Proxy)
		endJobs(n, ids, "unwatched")
		n.Resume(node.Proxy)
		awaitExitInLedger(n, "unwatched")
		n.Resume(node.Runtime)

		names := slices.Collect(maps.Keys(want))
		syncAgain(n, "cut-short", "cut-long", "cut-before")
		awaitOutcomes(n, names)
		if n.Protected {
			expect(t, "the reason for 137", ending(n.Pod("hungry"), "hungry").Reason, "OOMKilled")
			expect(t, "the reason for a real 255", ending(n.Pod("real255"), "real255").Reason, "Error")
			expect(t, "the state in a list", n.CRI(n.Socket()).Containers("cut-short")[0].GetState(), runtimeapi.ContainerState_CONTAINER_EXITED)
			if !keepsExits() { // or else the proxy has nothing to correct, and links nothing
				expectLogLink(t, n, "cut-short")
			}
			n.Direct().Prune("bad")
			expect(t, "the code of a tombstone", exitCode(n.CRI(n.Socket()), ids["bad"]), 3)
		}
		return fatesOf(n, names...)
	})
}

// A starved proxy may get to ask a shim only when containerd is back, and has deleted the task.
func TestAnExitOutlivesAProxyThatIsSlowerThanContainerd(t *testing.T) {
	t.Parallel()
	needForgottenExits(t)
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease") // then it is no version
	if kernel, err := version.ParseGeneric(strings.TrimSpace(string(release))); err != nil || kernel.LessThan(version.MajorMinor(6, 15)) {
		node.Skip(t, errors.New("a pidfd has the exit code from Linux 6.15 on"))
	}
	contrast(t, fates{"good": {succeeded, 0, 1}, "bad": {failed, 3, 1}}, nil, func(_ *testing.T, n *node.Node) fates {
		n.UpInCluster()
		ids := runJobs(n, gatedJob("good", onFailure, 0), gatedJob("bad", never, 3))
		n.Kill(node.Kubelet)
		n.Kill(node.Runtime)
		thaw := func() {}
		if n.Protected {
			thaw = n.Freeze(node.Proxy)
		}
		endJobs(n, ids, "good", "bad")
		n.Resume(node.Runtime)
		thaw()
		n.Resume(node.Kubelet)
		awaitOutcomes(n, []string{"good", "bad"})
		return fatesOf(n, "good", "bad")
	})
}

// containerd does the same to each start when it is told to shut down.
func TestAJobThatEndsBeforeItsStartIsUndoneKeepsItsResult(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	contrast(t, fates{"quick": {succeeded, 0, 1}}, nil, func(_ *testing.T, n *node.Node) fates {
		n.UpInCluster()
		n.EnableHolds()
		hold := n.Hold(node.RuncStarted, "quick")
		n.Create(node.NewPod("quick", onFailure, "true"))
		hold.Await()
		id := n.Direct().Containers("quick")[0].GetId()
		n.AwaitRuns(1, "quick")
		endJobs(n, map[string]string{"quick": id}, "quick")
		n.Kill(node.Kubelet)
		n.Await("the start to be cancelled", func() bool { return !n.Protected || strings.Contains(n.Log(node.Proxy), "StartContainer of quick") })
		n.Direct().Containers() // by its answer, containerd has seen that too
		hold.Release()
		n.Await("the start to be undone", func() bool { return exitCode(n.Direct(), id) == 128 })
		n.Resume(node.Kubelet)
		awaitEnd(n, "quick")
		return fatesOf(n, "quick")
	})
}

func TestObserveModeCountsWhatContainerdForgets(t *testing.T) {
	t.Parallel()
	needForgottenExits(t)
	n := node.Start(t, protected)
	n.UpInCluster("--mode", "observe")
	ids := runJobs(n, gatedJob("good", onFailure, 0), gatedJob("bad", never, 3))
	n.Stop(node.Runtime)
	endJobs(n, ids, "good", "bad")
	n.Resume(node.Runtime)
	n.AwaitPhase(succeeded, "good")
	n.AwaitPhase(failed, "bad")
	expect(t, "fates", fatesOf(n, "good", "bad"), fates{"good": {succeeded, 0, 2}, "bad": {failed, 255, 1}})

	happened := map[string]string{}
	n.Await("both incidents", func() bool {
		reply, err := n.Admin().ListIncidents(context.Background(), &adminpb.ListIncidentsRequest{})
		n.Must(err)
		for _, incident := range reply.GetIncidents() {
			if !incident.GetPrevented() {
				happened[incident.GetContainer()] = incident.GetKind()
			}
		}
		return len(happened) == 2
	})
	expect(t, "the incidents", happened, map[string]string{"good": "second run", "bad": "wrong result"})
}

// freezeMonitor stops the parent of a container's first process.
func freezeMonitor(n *node.Node, id string) {
	for _, dir := range processesOf(n, id) {
		status, _ := os.ReadFile(dir + "/status") // one that has ended is not the first
		for _, line := range linesWith(string(status), `^PPid:`) {
			parent := strings.Fields(line)[1]
			if name := n.ReadFile("/proc/" + parent + "/comm"); strings.HasPrefix(name, "containerd-shim") || name == "conmon\n" {
				n.Run("sh", "-c", "kill -STOP "+parent)
			}
		}
	}
}

func TestAnExitThatTheRuntimeNeverReportedOutlivesAReboot(t *testing.T) {
	t.Parallel()
	want := fates{"hung": {failed, 4, 1}, "down": {succeeded, 0, 1}}
	causes := map[string]string{"hung": "ShimHung"}
	if !onCRIO() { // which reports an exit before it unmounts anything
		want["held"], causes["held"] = fate{failed, 3, 1}, "RootfsBusy"
	}
	contrast(t, want, nil, func(t *testing.T, n *node.Node) fates {
		n.UpInCluster("--metrics-address", proxyMetrics)
		ids := runJobs(n, gatedJob("held", never, 3), gatedJob("hung", never, 4), gatedJob("down", onFailure, 0))
		for _, rootfs := range n.Mounts(ids["held"] + "/rootfs") {
			scanner, err := os.Open(n.Path(rootfs, "bin/busybox"))
			n.Must(err)
			defer scanner.Close()
		}
		freezeMonitor(n, ids["hung"])
		endJobs(n, ids, "held", "hung")
		for name, cause := range causes {
			if n.Protected {
				awaitStuck(n, name, fmt.Sprintf("exited with code %d and the runtime lists it as running", want[name].ExitCode))
				expect(t, "the code that inspect shows", n.LedgerPod(name).GetContainers()[0].GetExitCode(), want[name].ExitCode)
				expect(t, "the cause", n.LedgerPod(name).GetPod().GetHolds()[0].GetCode(), cause)
				expect(t, "the metric", n.Metric(proxyMetrics, `cri_ledger_ended_but_running{cause="`+cause+`"}`), 1)
				report, _ := n.Try("cri-ledger", "doctor", "--listen", "unix://"+n.ProxySocket()) // it may find other faults
				expectIn(t, "doctor's report", report, "pod default/"+name+" is stuck")
			}
			expect(t, "the state in the kubelet's list", n.CRI(n.Socket()).Containers(name)[0].GetState(), runtimeapi.ContainerState_CONTAINER_RUNNING)
		}
		n.Kill(node.Runtime)
		endJobs(n, ids, "down")
		awaitExitInLedger(n, "down")
		n.Stop(node.Proxy)
		n.Reboot()
		n.UpInCluster()
		names := slices.Collect(maps.Keys(want))
		awaitOutcomes(n, names)
		return fatesOf(n, names...)
	})
}
