//go:build slow

package integration

import (
	"context"
	"flag"
	"math"
	"slices"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var kills = flag.Int("kills", 200, "how many times the soak kills a daemon")

// levels are the figures that must not grow, with how much noise each is allowed.
var levels = map[string]float64{
	"process_resident_memory_bytes": 4e6, "go_goroutines": 10, "process_open_fds": 5, "cri_ledger_store_size_bytes": 512 << 10,
}

func TestSoak(t *testing.T) {
	c := beginChurn(t, "--metrics-address", proxyMetrics)
	n, random := c.n, c.random
	codes, samples := map[string]int32{}, map[string][]float64{}

	for kill := range *kills {
		c.fill(6, math.MaxInt)
		c.pause(2 * time.Second)
		ripe := c.ripe()
		checkExitCodes(t, n, codes)
		// One proxy process lives through the last third, or it could not show a leak.
		victims := []string{node.Kubelet, node.Runtime, node.Proxy}
		if kill >= *kills*2/3 {
			victims = victims[:2]
			for name := range levels {
				samples[name] = append(samples[name], n.Metric(proxyMetrics, name))
			}
		}
		victim := victims[random.IntN(len(victims))]
		n.Kill(victim)
		c.end(ripe)
		if victim == node.Runtime {
			c.forgotten.resume(n)
		} else {
			pruneWhatItCan(n.Direct())
			n.Resume(victim)
		}
		n.Await("the runtime to answer through the proxy", func() bool {
			_, err := n.CRI(n.Socket()).ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
			return err == nil
		})
		if random.IntN(3) == 0 {
			pruneWhatItCan(n.CRI(n.Socket()))
		}
	}
	c.end(c.awaitRipe(len(c.live)))
	t.Logf("%d kills, %d pods, %d exit codes followed", *kills, len(c.kinds), len(codes))
	t.Logf("killed, the runtime forgot %d network namespaces", len(c.forgotten.namespaces))
	c.expectNothingLeft()

	for name, noise := range levels {
		median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
		all := samples[name]
		early, late := median(all[len(all)/3:len(all)*2/3]), median(all[len(all)*2/3:])
		t.Logf("%s: %.0f, later %.0f", name, early, late)
		if late > early+noise {
			t.Errorf("%s grew", name)
		}
	}
}

// checkExitCodes holds the proxy to every exit code that it has shown.
func checkExitCodes(t *testing.T, n *node.Node, shown map[string]int32) {
	client := n.CRI(n.Socket())
	for _, container := range client.Containers() {
		id := container.GetId()
		code := exitCode(client, id)
		if was, ok := shown[id]; ok && code != was && (code != -1 || container.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED) {
			t.Errorf("the exit code of %s changed from %d to %d", container.GetMetadata().GetName(), was, code)
		}
		if code != -1 {
			shown[id] = code
		}
	}
}

// pruneWhatItCan goes on after an error, as a runtime that was killed may be busy with a record.
func pruneWhatItCan(c node.CRI) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, container := range c.Containers() {
		if container.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
			_, _ = c.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container.GetId()})
		}
	}
	for _, sandbox := range c.Sandboxes() {
		if sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_NOTREADY {
			_, _ = c.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()})
		}
	}
}
