package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// The kubelet has a cgroup root of its own here, and is down when the pods end.
func TestWhatIsKeptOrNotTheProxysToTakeStaysAndIsReported(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.Run("sh", "-ec", `for procs in /sys/fs/cgroup/cgroup.procs /sys/fs/cgroup/*/cgroup.procs; do
		if [ -e $procs ]; then mkdir -p ${procs%/*}/custom; [ $procs != /sys/fs/cgroup/cgroup.procs ] || break; fi
	done`)
	n.StartAPIServer()
	n.StartRuntime()
	n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--reclaim-grace", "0s", "--keep-terminated-pod-volumes")
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--cgroup-root", "/custom")
	n.StartCSI(csiDriver)
	pod := podWithScratch("kept", never, node.Gate("end"))
	mount(pod, "/persistent", n.ClaimCSI(csiDriver, "persistent"))
	mount(pod, "/inline", csiDriver.Inline())
	mount(pod, "/local", n.ClaimLocal("local"))
	mount(pod, "/nfs", n.ExportAsNFS(node.LocalData("local")))
	n.Create(pod, node.NewPod("foreign", never, node.Gate("end")))
	n.AwaitPhase(running, "kept", "foreign")
	awaitScratch(n, "kept")
	n.Kill(node.Kubelet)
	kept, foreign := uidOf(n, "kept"), uidOf(n, "foreign")
	// This volume's file names no driver to ask.
	csi := csiVolume(foreign, "data")
	n.WriteFile(csi+"/vol_data.json", "{}")
	n.WriteFile("/var/lib/data/file", "precious")
	n.Run("sh", "-ec", `mkdir "$0"; mount --bind /var/lib/data "$0"`, csi+"/mount")
	before := keptBy(n, map[string]string{"kept": kept, "foreign": foreign})
	expect(t, "a cgroup under the custom root", slices.ContainsFunc(before["kept"].Cgroups, func(dir string) bool {
		return strings.Contains(dir, "/custom/kubepods/")
	}), true)

	n.Open("end")
	for _, volume := range []string{"disk", "persistent", "inline", "local", "nfs"} {
		awaitHeld(n, "kept", "volume "+volume+": kept by --keep-terminated-pod-volumes")
	}
	awaitHeld(n, "foreign", "csi volume data")
	awaitSandboxesStopped(n, "kept", "foreign")
	expect(t, "what the pods keep", keptBy(n, map[string]string{"kept": kept, "foreign": foreign}), before)

	n.ForceDelete("kept")
	n.Run("umount", csi+"/mount")
	awaitReclaimed(n, "kept")
	awaitReclaimed(n, "foreign")
	expect(t, "held by the pod that is gone", heldBy(n, "kept", kept), kindsHeld{Files: true})
	expect(t, "the files that stay for the kubelet", n.VolumeFiles(kept),
		[]string{csiVolume(kept, "inline/vol_data.json"), csiVolume(kept, "persistent/vol_data.json")})
	expect(t, "cgroups of the other", n.Cgroups(foreign), nil)
	expect(t, "what was left", n.LedgerPod("foreign").GetPod().GetLeft(), []string{"csi volume data"})
	expect(t, "its files", n.ReadFile(csi+"/vol_data.json")+n.ReadFile("/var/lib/data/file"), "{}precious")
}
