package integration

import (
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// The power fails before the kubelet's note of each volume has reached the disk, and the pods are deleted while the node is down.
func TestOrphanedDirectoryWithADamagedVolumeFileGoes(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		n.UpInCluster(shortGrace)
		n.StartCSI(csiDriver)
		uids := runPods(n,
			podWithData("empty", always, n.ClaimCSI(csiDriver, "empty"), node.Forever),
			podWithData("torn", always, n.ClaimCSI(csiDriver, "torn"), node.Forever))
		n.AwaitNote("written", "empty", "torn")
		n.Reboot()
		n.WriteFile(csiVolume(uids["empty"], "empty/vol_data.json"), "")
		n.WriteFile(csiVolume(uids["torn"], "torn/vol_data.json"), `{"driverName": "wor`)
		n.StartAPIServer()
		n.ForceDelete("empty", "torn")
		n.StartCSI(csiDriver)
		n.JoinCluster(shortGrace)

		for pod, uid := range uids {
			if n.Protected {
				n.Await("the directory of "+pod+" to go", func() bool { return !n.Exists(podDir(uid)) })
				awaitReclaimed(n, pod)
			} else {
				n.Await("the kubelet to give up on a directory three times", func() bool {
					return len(linesWith(n.Log(node.Kubelet), `orphaned pod .* found, but`)) >= 3
				})
				expect(t, "the file of "+pod+" is there", n.Exists(csiVolume(uid, pod+"/vol_data.json")), true)
			}
			expect(t, "the data of "+pod, n.ReadFile(csiDriver.Data(pod)+"/"+pod), "precious\n")
		}
	})
}
