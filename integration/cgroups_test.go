package integration

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// The host's layout is v1 or hybrid, unless the host too has only v2.
var layouts = map[string]node.Config{
	"host":    {Protected: true},
	"v2":      {Protected: true, CgroupV2: true},
	"systemd": {Protected: true, Systemd: true},
}

// A barePod is one that no kubelet owns.
type barePod struct {
	name, uid, cgroup, sandbox string
	config                     *runtimeapi.PodSandboxConfig
}

var barePods atomic.Int64

func startBarePod(n *node.Node, name, cgroup string) barePod {
	pod := startBareSandbox(n, name, cgroup)
	n.CRI(n.Socket()).RunContainer(pod.sandbox, pod.config, "main", node.Forever)
	return pod
}

// startBareSandbox starts one in the given cgroup, or else in one that is named as a kubelet would.
func startBareSandbox(n *node.Node, name, cgroup string) barePod {
	pod := barePod{name: name, uid: fmt.Sprintf("%08d-aaaa-4bbb-8ccc-dddddddddddd", barePods.Add(1)), cgroup: cgroup}
	if cgroup == "" && n.Systemd {
		pod.cgroup = "/bare.slice/bare-pod" + strings.ReplaceAll(pod.uid, "-", "_") + ".slice"
	} else if cgroup == "" {
		pod.cgroup = "/bare/pod" + pod.uid
	}
	pod.config = node.SandboxConfig(name)
	pod.config.Metadata.Uid, pod.config.Linux.CgroupParent = pod.uid, pod.cgroup
	pod.sandbox = n.CRI(n.Socket()).RunSandbox(pod.config)
	return pod
}

func (p barePod) remove(n *node.Node) {
	cri := n.CRI(n.Socket())
	cri.StopSandboxes(p.name)
	_, err := cri.RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.sandbox})
	n.Must(err)
}

// podCgroups returns a pod's own cgroup in each hierarchy, without those of its containers.
func podCgroups(n *node.Node, uid string) []string {
	return slices.DeleteFunc(n.Cgroups(uid), func(dir string) bool { return !strings.Contains(filepath.Base(dir), "pod"+uid[:8]) })
}

func expectNoSlice(t *testing.T, n *node.Node, uid string) {
	t.Helper()
	if n.Systemd {
		pattern := "*" + strings.ReplaceAll(uid, "-", "_") + "*"
		expect(t, "the pod's slice", n.Run("systemctl", "list-units", "--no-legend", pattern), "")
	}
}

func TestRemovedPodLosesItsCgroupAndNoOtherDoes(t *testing.T) {
	t.Parallel()
	for _, layout := range slices.Sorted(maps.Keys(layouts)) {
		t.Run(layout, func(t *testing.T) {
			n, _ := startBare(t, layouts[layout], "--reclaim-grace", "0s")
			removed, neighbour := startBarePod(n, "removed", ""), startBarePod(n, "neighbour", "")
			shared := startBarePod(n, "shared", "")
			lodger := startBarePod(n, "lodger", shared.cgroup)
			busy := startBarePod(n, "busy", "")
			// The process is in a child, as under v2 only leaves have processes.
			busyCgroup := podCgroups(n, busy.uid)[0] + "/stranger"
			n.StartDaemon("stranger", func() bool { return n.ReadFile(busyCgroup+"/cgroup.procs") != "" },
				"sh", "-ec", `mkdir "$0"; echo 0 >"$0/cgroup.procs"; exec sleep 1000`, busyCgroup)
			before := map[barePod][]string{}
			for _, pod := range []barePod{removed, neighbour, shared} {
				before[pod] = podCgroups(n, pod.uid)
				if len(before[pod]) == 0 {
					t.Fatalf("%s has no cgroup to lose", pod.name)
				}
			}

			for _, pod := range []barePod{shared, busy, removed} {
				pod.remove(n)
			}
			awaitReclaimed(n, "removed")
			awaitHeld(n, "shared", "lodger")
			awaitHeld(n, "busy", "cgroup")

			expect(t, "cgroups of the removed pod", n.Cgroups(removed.uid), nil)
			expectNoSlice(t, n, removed.uid)
			expect(t, "cgroups of its neighbour", podCgroups(n, neighbour.uid), before[neighbour])
			expect(t, "cgroups that a live pod shares", podCgroups(n, shared.uid), before[shared])
			expect(t, "the busy cgroup is there", n.Exists(busyCgroup), true)
			expect(t, "the neighbour, the lodger and the stranger run",
				[]bool{isRunning(n, neighbour.name), isRunning(n, lodger.name), n.Running("stranger")}, []bool{true, true, true})

			n.Kill("stranger")
			awaitReclaimed(n, "busy")
			expect(t, "cgroups once the stranger has ended", n.Cgroups(busy.uid), nil)
		})
	}
	t.Run("stock", func(t *testing.T) {
		n, _ := startBare(t, node.Config{})
		pod := startBarePod(n, "removed", "")
		pod.remove(n)
		if len(n.Cgroups(pod.uid)) == 0 {
			t.Error("a stock node has removed the pod's cgroup")
		}
	})
}

// The kubelet makes the cgroups here, for a pod of each QoS class.
func TestFinishedPodsLoseTheKubeletsCgroups(t *testing.T) {
	t.Parallel()
	for _, layout := range slices.Sorted(maps.Keys(layouts)) {
		t.Run(layout, func(t *testing.T) {
			n := node.Start(t, layouts[layout])
			n.UpInCluster("--reclaim-grace", "0s")
			some := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("300m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
			classes := map[string]corev1.ResourceRequirements{"besteffort": {}, "burstable": {Requests: some}, "guaranteed": {Limits: some}}
			for class, resources := range classes {
				pod := node.NewPod(class, never, node.Gate("end"))
				pod.Spec.Containers[0].Resources = resources
				n.Create(pod)
			}
			n.Create(node.NewPod("server", always, node.Forever))
			n.AwaitPhase(running, "besteffort", "burstable", "guaranteed", "server")
			n.Kill(node.Kubelet)
			server := n.Cgroups(uidOf(n, "server"))
			for class := range classes {
				if len(n.Cgroups(uidOf(n, class))) == 0 {
					t.Fatalf("%s has no cgroup to lose", class)
				}
			}

			n.Open("end")
			for class := range classes {
				awaitReclaimed(n, class)
				expect(t, "cgroups of "+class, n.Cgroups(uidOf(n, class)), nil)
				expectNoSlice(t, n, uidOf(n, class))
			}
			expect(t, "cgroups of the live pod", n.Cgroups(uidOf(n, "server")), server)
		})
	}
}
