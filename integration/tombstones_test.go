package integration

import (
	"context"
	"fmt"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// A tombstone has every effect of a record. These are the ones that a removal was meant to end.

// The disk fills up. The kubelet makes room by deleting a finished job's container and image, and evicts no pod.
func TestTombstoneKeepsNoImageOnTheDisk(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		const disk, image = "/var/lib/containerd", "registry.test/large:1"
		n.Run("mkdir", "-p", disk)
		n.Run("mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", disk)
		n.StartAPIServer()
		n.StartRuntime()
		n.LoadLargeImage(image, 60<<20)
		n.StartProxy()
		n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--eviction-hard", "imagefs.available<100Mi", "--minimum-image-ttl-duration", "1s")
		job := node.NewPod("job", never, "true")
		job.Spec.Containers[0].Image = image
		n.Create(job, node.NewPod("web", always, node.Forever))
		n.AwaitPhase(running, "web")
		n.AwaitPhase(succeeded, "job")
		awaitSandboxesStopped(n, "job")

		var space syscall.Statfs_t
		n.Must(syscall.Statfs(n.Path(disk), &space))
		n.Run("fallocate", "--length", fmt.Sprint(int64(space.Bavail)*space.Bsize-95<<20), disk+"/filler")
		n.Await("the kubelet to make room", func() bool {
			reply, err := n.Direct().ImageStatus(context.Background(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}})
			return err == nil && reply.GetImage() == nil || n.Phase("web") != running
		})
		expect(t, "fates", fatesOf(n, "web", "job"), fates{"web": {running, 0, 1}, "job": {succeeded, 0, 1}})
	})
}

// Three pods crash in step, and the proxy has no spec. The two whose dead containers are removed start before the third.
func TestRemovingACrashedContainerEndsItsBackOff(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{Kubelet: "1.34"}, func(t *testing.T, n *node.Node) {
		n.Up()
		pods := []string{"direct", "proxied", "left"}
		// An edit makes the kubelet sync a pod at once.
		edit := func() {
			for _, name := range pods {
				pod := node.NewPod(name, always, fmt.Sprintf(`[ "$(wc -l </runs/%s)" != 3 ] || %s; exit 1`, name, node.Gate(name)))
				pod.UID, pod.Labels = types.UID(name), map[string]string{"edit": nextCanary()}
				n.AddStatic(pod)
			}
		}
		edit()
		n.AwaitRuns(3, pods...)
		// The back-off counts from the exit, and is 20 seconds after the third.
		n.Open("left")
		awaitExit(n, "left")
		n.Open("direct")
		n.Open("proxied")
		awaitExit(n, pods...)
		n.Direct().Prune("direct")
		n.CRI(n.Socket()).Prune("proxied")
		n.Await("the fourth runs", func() bool { edit(); return n.Runs("direct") > 3 && n.Runs("proxied") > 3 })
		expect(t, "runs of the pod that was left alone", n.Runs("left"), 3)
	})
}

// With no spec, nothing names the container that has yet to start. The tombstone of the other would leave the pod Pending for ever.
func TestHalfStartedPodWithNoSpecRunsAfterAWipe(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{Kubelet: "1.34"}, func(t *testing.T, n *node.Node) {
		n.Up()
		pod := node.NewPod("half", never, node.Gate("rebooted"))
		pod.Spec.Containers = append(pod.Spec.Containers, lateContainer("late", "true"))
		n.AddStatic(pod, node.NewPod("done", never, "true"))
		n.AwaitRuns(1, "half")
		n.AwaitPhase(succeeded, "done")

		n.RebootWiped()
		n.Open("rebooted")
		n.StartRuntime()
		n.LoadImageAs(lateImage)
		n.StartProxy()
		n.StartKubelet("--sync-frequency", "1s")
		n.AwaitPhase(succeeded, "half", "done")
		expect(t, "the pod's course", courseOf(n, "half"), podCourse{succeeded, []int{2, 1}})
		expect(t, "the finished pod has run again", n.Runs("done") > 1, !n.Protected)
	})
}
