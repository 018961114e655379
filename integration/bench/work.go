package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const reclaimPods = 20

var realWork = []work[*bench]{
	{"Idle", func(b *bench) []row { return b.idle }},
	{"Relist", func(b *bench) []row { return read("Relist of 110 pods", 1.12, 1, proxied, b.relist) }},
	{"Status", func(b *bench) []row { return read("ContainerStatus", 1.40, 5, proxied, b.status) }},
	{"Relay", func(b *bench) []row {
		return append(read("Relist by the byte relay", noTarget, 1, relayed, b.relist), read("ContainerStatus by it", noTarget, 5, relayed, b.status)...)
	}},
	{"Narrow", func(b *bench) []row {
		return b.lives(100, 1, ratio("Start a pod of 1 container", "ms", noTarget), ratio("Stop it", "ms", noTarget), ratio("Remove it", "ms", noTarget))
	}},
	{"Wide", func(b *bench) []row {
		return b.lives(30, 16, ratio("Start a pod of 16 containers", "ms", 1.04), ratio("Stop it", "ms", 0.60), ratio("Remove it", "ms", 0.65))
	}},
	{"Reclaim", func(b *bench) []row {
		return compare(4, func(measured bool) []float64 { return []float64{b.reclaim(wayOf(measured))} },
			ratio("Reclaim 20 pods, against one at a time", "ms", noTarget))
	}},
}

// read takes the median of some turns as one sample. A pair is short, so that a slow spell of the machine meets both its halves.
func read(name string, target float64, turns int, by way, call func(way)) []row {
	return compare(3000, func(measured bool) []float64 {
		w := map[bool]way{true: by, false: direct}[measured]
		return []float64{typical(turns, func() { call(w) })}
	}, ratio(name, "ms", target))
}

// relist decodes both replies, as the kubelet does.
func (b *bench) relist(w way) {
	if listed := len(b.clients[w].Sandboxes()) + len(b.clients[w].Containers()); listed != 3*residents {
		b.Must(fmt.Errorf("listed %d records", listed))
	}
}

func (b *bench) status(w way) {
	_, err := b.clients[w].ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: b.resident})
	b.Must(err)
}

// lives fills three rows with the start, stop and removal of so many pairs of pods. The two
// of a pair take each step in turn, in an order left to chance, so that a slow spell meets both.
func (b *bench) lives(pairs, containers int, starts, stops, removals row) []row {
	for range pairs {
		pods := map[way]*pod{direct: {config: b.newConfig()}, proxied: {config: b.newConfig()}}
		steps := func(r *row, count int, step func(i int, p *pod, c node.CRI)) {
			took := map[way]float64{}
			for i := range count {
				for _, n := range rand.Perm(2) {
					w := wayOf(n == 0)
					took[w] += timed(func() { step(i, pods[w], b.clients[w]) })
				}
			}
			r.base, r.measured = append(r.base, took[direct]), append(r.measured, took[proxied])
		}
		steps(&starts, 1+containers, func(i int, p *pod, c node.CRI) {
			if i == 0 {
				p.sandbox = c.RunSandbox(p.config)
			} else {
				c.RunContainer(p.sandbox, p.config, fmt.Sprint("c", i), node.Forever)
			}
		})
		steps(&stops, 1, func(_ int, p *pod, c node.CRI) { p.stop(b.Node, c) })
		steps(&removals, 1, func(_ int, p *pod, c node.CRI) { p.remove(b.Node, c) })
	}
	return []row{starts, stops, removals}
}

// reclaim gives back the sandboxes and cgroups of finished pods. The proxy does
// that itself once they are sealed. The direct way takes one pod at a time.
func (b *bench) reclaim(w way) float64 {
	var (
		pods  []pod
		names []string
	)
	for range reclaimPods {
		config := b.newConfig()
		config.Linux.CgroupParent = "/bench/pod" + config.GetMetadata().GetUid()
		pods, names = append(pods, start(b.clients[w], config, 1, "true")), append(names, config.GetMetadata().GetName())
	}
	b.Await("the containers to exit", func() bool {
		return !slices.ContainsFunc(b.clients[w].Containers(names...), func(c *runtimeapi.Container) bool {
			return c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED
		})
	})
	giveBack := b.oneAtATime
	if w == proxied {
		giveBack = b.byTheProxy
	}
	took := timed(func() { giveBack(pods) })
	if left := b.Cgroups("/bench/pod"); len(left) > 0 {
		b.Must(fmt.Errorf("%d cgroups are left", len(left)))
	}
	for _, p := range pods {
		p.remove(b.Node, b.clients[w])
	}
	return took
}

func (b *bench) oneAtATime(pods []pod) {
	hierarchies, err := os.ReadDir(b.Path("/sys/fs/cgroup"))
	b.Must(err)
	for _, p := range pods {
		p.stop(b.Node, b.clients[direct])
		// What is not there fails harmlessly, and the caller checks that nothing is left.
		_ = os.Remove(b.Path("/sys/fs/cgroup", p.config.GetLinux().GetCgroupParent()))
		for _, h := range hierarchies {
			_ = os.Remove(b.Path("/sys/fs/cgroup", h.Name(), p.config.GetLinux().GetCgroupParent()))
		}
	}
}

func (b *bench) byTheProxy(pods []pod) {
	ctx, admin := context.Background(), b.Admin()
	for _, p := range pods {
		_, err := admin.SealPod(ctx, &adminpb.SealPodRequest{Pod: p.config.GetMetadata().GetUid()})
		b.Must(err)
	}
	for _, p := range pods {
		b.Await(p.config.GetMetadata().GetName()+" to be reclaimed", func() bool {
			reply, err := admin.InspectPod(ctx, &adminpb.InspectPodRequest{Pod: p.config.GetMetadata().GetUid()})
			return err == nil && reply.GetPod().GetReclaimed()
		})
	}
}
