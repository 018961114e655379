//go:build slow

package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// joinedVM is a stock kubeadm worker that has the checkout's deb installed.
func joinedVM(t *testing.T) node.VM {
	releases, err := filepath.Abs("../bin/test/vm")
	if err != nil {
		t.Fatal(err)
	}
	dist := exec.Command("packaging/dist", "v1.0.0", releases, runtime.GOARCH)
	dist.Dir = ".."
	if out, err := dist.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	v := node.StartVM(t)
	v.JoinByKubeadm("shutdownGracePeriod: 10m\n")
	v.Shell("dpkg -i " + node.HostRoot + releases + "/*.deb")
	t.Log(v.Shell("uname -r; systemd-detect-virt; systemctl --version | head -1; runc --version | head -1; cat /sys/fs/cgroup/cgroup.controllers"))
	return v
}

func protect(v node.VM) {
	v.Shell("cri-ledger enable --mode enforce --reclaim-grace 0s; cri-ledger doctor; sync")
	v.Protected = true
}

func TestVMKeepsResultsAndGivesBackCgroups(t *testing.T) {
	v := joinedVM(t)
	t.Run("stock", func(t *testing.T) { playFinishedUnderLimits(t, node.VM{Node: v.With(t)}) })
	protect(v)
	t.Run("protected", func(t *testing.T) { playFinishedUnderLimits(t, node.VM{Node: v.With(t)}) })
	t.Run("shutdown and boot", func(t *testing.T) { playShutdown(t, node.VM{Node: v.With(t)}) })
}

// playFinishedUnderLimits has pods end, and be pruned, while the kubelet is down.
func playFinishedUnderLimits(t *testing.T, v node.VM) {
	some := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	less := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	const limited = "67108864 50000 100000"
	stories := []struct {
		name, script string
		resources    corev1.ResourceRequirements
		slice, max   string
		end          string
	}{
		{"besteffort", "true", corev1.ResourceRequirements{}, "kubepods-besteffort.slice", "max max 100000", "Completed 0"},
		{"burstable", "exit 3", corev1.ResourceRequirements{Requests: less, Limits: some}, "kubepods-burstable.slice", limited, "Error 3"},
		{"guaranteed", "true", corev1.ResourceRequirements{Limits: some}, "kubepods.slice", limited, "Completed 0"},
		{"oom", "exec tail /dev/zero", corev1.ResourceRequirements{Limits: some}, "kubepods.slice", limited, "OOMKilled 137"},
	}
	server, gate := v.Kind()+"-server", v.Kind()
	names := []string{server}
	v.Create(podWithScratch(server, always, node.Forever))
	for i, s := range stories {
		stories[i].name = v.Kind() + "-" + s.name
		pod := podWithScratch(stories[i].name, never, node.Gate(gate)+"; "+s.script)
		pod.Spec.Containers[0].Resources = s.resources
		v.Create(pod)
		names = append(names, pod.Name)
	}
	v.AwaitPhase(running, names...)
	cgroupOf := func(pod string) string {
		return v.Shell("find /sys/fs/cgroup/kubepods.slice -maxdepth 2 -name '*" + strings.ReplaceAll(uidOf(v.Node, pod), "-", "_") + ".slice'")
	}
	// holdings names the pod's cgroup, its slice and its mounts.
	holdings := func(pod string) []string {
		return strings.Fields(cgroupOf(pod) + " " + v.Shell(fmt.Sprintf(
			"systemctl list-units --plain --no-legend '*%s.slice' | cut -d' ' -f1; findmnt -rno TARGET | grep /pods/%s || true",
			strings.ReplaceAll(uidOf(v.Node, pod), "-", "_"), uidOf(v.Node, pod))))
	}
	for _, s := range stories {
		dir := cgroupOf(s.name)
		expect(t, "the parent of "+s.name, filepath.Base(filepath.Dir(dir)), s.slice)
		expect(t, "the limits of "+s.name, v.Shell("cd "+dir+"; echo $(cat memory.max cpu.max)"), s.max)
	}
	before := holdings(server)

	v.Shell("systemctl stop kubelet")
	v.Open(gate)
	for _, s := range stories {
		v.Await(s.name+" to exit", func() bool { return !slices.ContainsFunc(v.Direct().Containers(s.name), runsAs(s.name)) })
		if v.Protected {
			v.Shell("cri-ledger wait --for reclaimed --timeout 5m " + s.name)
			expect(t, "what "+s.name+" holds", holdings(s.name), []string{})
		} else if held := holdings(s.name); len(held) < 3 {
			t.Errorf("on a stock node %s holds only %q", s.name, held)
		}
	}
	expect(t, "what the live pod holds", holdings(server), before)

	v.Direct().StopSandboxes(names[1:]...)
	v.Direct().Prune()
	v.Shell("systemctl start kubelet")
	awaitVerdict(v.Node, names[1:]...)
	for _, s := range stories {
		end := ending(v.Pod(s.name), s.name)
		kept := v.Runs(s.name) == 1 && fmt.Sprint(end.Reason, " ", end.ExitCode) == s.end
		if kept != v.Protected {
			t.Errorf("%s ended as %s, and now has %d runs and shows %s", s.name, s.end, v.Runs(s.name), end)
		}
	}
	expect(t, "runs of the live pod", v.Runs(server), 1)
	v.Delete(names...)
}

// playShutdown has the kubelet stop a pod that takes its time, while the machine waits to go down.
func playShutdown(t *testing.T, v node.VM) {
	pod := node.NewPod("database", never, strings.Replace(databaseScript("database", "flushed"), "exit 0", "exit 7", 1))
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	v.Create(pod)
	v.AwaitNote(noteUp, "database")
	v.AwaitPhase(running, "database")

	v.Shell("systemctl poweroff")
	v.AwaitNote(noteSignalled, "database")
	expect(t, "the units while the kubelet waits", v.Shell("echo $(systemctl is-active containerd cri-ledger kubelet)"), "active active active")
	v.Open("flushed")
	v.AwaitOff()
	expect(t, "the pod's notes", v.Notes("database"), []string{noteUp, noteSignalled, noteClean})

	v.PowerOn()
	v.Shell("systemctl is-system-running --wait")
	kubeletCanary(v.Node)
	awaitEnd(v.Node, "database")
	expect(t, "the pod's fate", fateOf(v.Node, "database", "database"), fate{failed, 7, 1})
	v.Shell("cri-ledger doctor")

	steps := func(boot, verbs string) []string {
		journal := v.Shell("journalctl --output=cat --boot=" + boot + " _PID=1")
		if i := strings.LastIndex(journal, "Stopped target multi-user"); i >= 0 {
			journal = journal[i:]
		}
		return regexp.MustCompile(`(`+verbs+`) (containerd|cri-ledger|kubelet)\.service|Found ordering cycle`).FindAllString(journal, -1)
	}
	expect(t, "the order at shutdown", steps("-1", "Stopping|Stopped"), []string{
		"Stopping kubelet.service", "Stopped kubelet.service", "Stopping cri-ledger.service", "Stopped cri-ledger.service",
		"Stopping containerd.service", "Stopped containerd.service",
	})
	expect(t, "the order at boot", steps("0", "Starting|Started"), []string{
		"Starting containerd.service", "Started containerd.service", "Starting cri-ledger.service", "Started cri-ledger.service",
		"Starting kubelet.service", "Started kubelet.service",
	})
}
