package integration

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const nfsExport = "/var/lib/export"

// podsWithData returns a job for each kind of volume, and a server that shares two volumes with a job.
func podsWithData(n *node.Node) []*corev1.Pod {
	job := func(name string, volume corev1.VolumeSource) *corev1.Pod {
		pod := podWithData(name, never, volume, node.Gate(name))
		mountPart(pod, "/part", "data", "part")
		return pod
	}
	sharer := job("sharer", n.ClaimCSI(csiDriver, "shared-csi"))
	mount(sharer, "/local", n.ClaimLocal("shared-local"))
	server := podWithData("server", always, node.Claimed("shared-csi"),
		node.Gate("read")+"; cat /data/bytes /local/bytes >/runs/server.saw; "+node.Note("server", "read")+"; "+node.Forever)
	mount(server, "/local", node.Claimed("shared-local"))

	// The runtime binds the message's file into the container, and the bind propagates back to the node.
	message := podWithData("message", never, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		node.Gate("message")+"; printf farewell >/data/last-words")
	container := &message.Spec.Containers[0]
	container.TerminationMessagePath = "/data/last-words"
	if !onCRIO() { // which cannot start a privileged container on the test node
		container.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
		container.VolumeMounts[1].MountPropagation = new(corev1.MountPropagationBidirectional)
	}

	return []*corev1.Pod{
		job("persistent", n.ClaimCSI(csiDriver, "own-csi")), job("inline", csiDriver.Inline()), job("local", n.ClaimLocal("own-local")),
		job("deleted", csiDriver.Inline()), podWithData("nfs", never, n.ExportAsNFS(nfsExport), node.Gate("nfs")),
		message, sharer, server,
	}
}

// The pods finish while the kubelet is down. A stock node leaves all their mounts, and neither kind loses any data.
func TestVolumesOfEveryKindAreGivenBackAndKeepTheirData(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.MountDisk(nfsExport)
		n.UpInCluster("--reclaim-grace", "0s", "--metrics-address", proxyMetrics)
		n.StartCSI(csiDriver)
		uids := runPods(n, podsWithData(n)...)
		n.AwaitNote("written", slices.Collect(maps.Keys(uids))...)
		bytes := strings.Repeat(rand.Text(), 1000)
		n.WriteFile(csiDriver.Data("shared-csi")+"/bytes", bytes)
		n.WriteFile(node.LocalData("shared-local")+"/bytes", bytes)
		server := map[string]string{"server": uids["server"]}
		before, address := keptBy(n, server), n.HoldingsOf("server", uids["server"]).Addresses
		n.Kill(node.Kubelet)
		// The kubelet will know of this pod only from its directory.
		n.ForceDelete("deleted")

		finish := func(t *testing.T, n *node.Node, pod, mount string) {
			mounts := n.Mounts(uids[pod])
			if pod != "message" || !onCRIO() {
				expectIn(t, "the mounts at first", strings.Join(mounts, "\n"), mount)
			}
			n.Open(pod)
			awaitExit(n, pod)
			if !n.Protected {
				expect(t, "the mounts", n.Mounts(uids[pod]), mounts)
				return
			}
			awaitReclaimed(n, pod)
			expect(t, "the mounts", n.Mounts(uids[pod]), nil)
			expect(t, "the cgroups", n.Cgroups(uids[pod]), nil)
			expect(t, "the log tells what was given back", gaveBack(n, pod) != nil, true)
		}
		for _, job := range []struct{ pod, mount string }{
			{"persistent", "~csi/own-csi"}, {"inline", "~csi/data"}, {"deleted", "~csi/data"},
			{"local", "~local-volume/own-local"}, {"message", "~empty-dir/data/last-words"}, {"sharer", "~csi/shared-csi"},
		} {
			t.Run(job.pod, func(t *testing.T) { finish(t, n.With(t), job.pod, job.mount) })
		}
		t.Run("nfs whose server hangs", func(t *testing.T) {
			n.With(t).Disk().Hang()
			finish(t, n.With(t), "nfs", "~nfs/data")
		})
		if n.Protected {
			expect(t, "the driver's calls, with the trial", n.CSICalls(csiDriver, "own-csi"), []string{"stage", "publish", "unpublish", "unpublish"})
			expect(t, "the kubelet's note of the volume is there", n.Exists(csiVolume(uids["persistent"], "own-csi/vol_data.json")), true)
			expect(t, "what is left to the kubelet", n.LedgerPod("persistent").GetPod().GetLeft(), []string{"csi volume own-csi (staged)"})
			expect(t, "pods counted as given back", reclaimedPods(n, "given_back"), 7)
			expect(t, "pods counted as already gone", reclaimedPods(n, "already_gone"), 0)
			expect(t, "volumes are counted", givenBack(n, "volumes") >= 8, true)
			expect(t, "doctor's warnings", reclaimWarnings(n), "")
		}

		expectServerIntact := func(t *testing.T, n *node.Node) {
			expect(t, "what the server keeps", keptBy(n, server), before)
			expect(t, "its address", n.HoldingsOf("server", uids["server"]).Addresses, address)
			expect(t, "its runs", n.Runs("server"), 1)
		}
		t.Run("the live pod has every byte", func(t *testing.T) {
			n := n.With(t)
			n.Open("read")
			n.AwaitNote("read", "server")
			expect(t, "the server read what was written", n.ReadFile("/var/lib/runs/server.saw") == bytes+bytes, true)
			expectServerIntact(t, n)
		})

		t.Run("the kubelet returns and does the rest", func(t *testing.T) {
			n := n.With(t)
			n.Resume(node.Kubelet)
			finished := []string{"persistent", "inline", "local", "nfs", "message", "sharer"}
			n.AwaitPhase(succeeded, finished...)
			expect(t, "the termination message", ending(n.Pod("message"), "message").Message, "farewell")
			n.Await("the volume to be unstaged", func() bool { return slices.Contains(n.CSICalls(csiDriver, "own-csi"), "unstage") })
			if n.Protected {
				n.Await("nothing to be left to the kubelet", func() bool { return n.LedgerPod("persistent").GetPod().GetLeft() == nil })
			}
			// A stock kubelet cannot remove an emptyDir that has the message's bind in it.
			if !n.Protected {
				finished = slices.DeleteFunc(finished, func(pod string) bool { return pod == "message" })
			}
			n.Delete(finished...)
			for _, pod := range append(finished, "deleted") {
				n.Await("the directory of "+pod+" to go", func() bool { return !n.Exists(podDir(uids[pod])) })
				expect(t, "the runs of "+pod, n.Runs(pod), 1)
			}
			for _, file := range []string{
				csiDriver.Data("own-csi") + "/persistent", csiDriver.Data("shared-csi") + "/sharer", node.LocalData("own-local") + "/local", nfsExport + "/nfs",
			} {
				expect(t, file, n.ReadFile(file), "precious\n")
			}
			expectServerIntact(t, n)
			expectNoRefusal(t, n)
		})
	})
}

// The kubelet repeats an unpublishing of the proxy's, and never gets past NotFound.
func TestKubeletTearsDownVolumesThatCanBeUnpublishedOnlyOnce(t *testing.T) {
	t.Parallel()
	const strict, forgetful node.CSIDriver = "strict.csi.test", "forgetful.csi.test"
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster("--reclaim-grace", "0s")
		n.StartCSI(strict, forgetful)
		n.SetCSIFault(strict, node.CSIIsStrict)
		n.SetCSIFault(forgetful, node.CSIForgets)
		uids := runPods(n,
			podWithData("claim", never, n.ClaimCSI(strict, "strict"), node.Gate("end")),
			podWithData("inline", never, forgetful.Inline(), node.Gate("end")),
			podWithData("staged", never, n.ClaimCSI(forgetful, "staged"), node.Gate("end")))
		n.Kill(node.Kubelet)
		n.Open("end")
		awaitExit(n, "claim", "inline", "staged")
		if n.Protected {
			for _, pod := range []string{"claim", "inline", "staged"} {
				awaitStuck(n, pod, "only the kubelet can unmount it")
				expect(t, "the mounts of "+pod, len(n.Mounts(uids[pod])), 1)
			}
		}

		// A kubelet that still had the pods might publish their volumes again.
		n.ForceDelete("claim", "inline", "staged")
		n.Resume(node.Kubelet)
		for pod, uid := range uids {
			n.Await("the directory of "+pod+" to go", func() bool { return !n.Exists(podDir(uid)) })
		}
		n.Await("the volumes to be unstaged", func() bool {
			return slices.Contains(n.CSICalls(strict, "strict"), "unstage") && slices.Contains(n.CSICalls(forgetful, "staged"), "unstage")
		})
	})
}
