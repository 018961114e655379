package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const reclaimPods = 50

var realWork = []work[*bench]{
	{"Idle", func(b *bench) []row { return b.idle }},
	{"Relist", func(b *bench) []row { return read("Relist of 110 pods", 1.12, 1, proxied, b.relist) }},
	{"Status", func(b *bench) []row { return read("ContainerStatus", 1.40, 5, proxied, b.status) }},
	{"Relay", func(b *bench) []row {
		return append(read("Relist by the byte relay", noTarget, 1, relayed, b.relist), read("ContainerStatus by it", noTarget, 5, relayed, b.status)...)
	}},
	{"Narrow", func(b *bench) []row {
		return compare(100, func(measured bool) []float64 { return b.life(wayOf(measured), 1)[:2] },
			ratio("Start a pod of 1 container", "ms", noTarget), ratio("Stop it", "ms", noTarget))
	}},
	{"Wide", func(b *bench) []row {
		return compare(30, func(measured bool) []float64 { return b.life(wayOf(measured), 16) },
			ratio("Start a pod of 16 containers", "ms", 1.04), ratio("Stop it", "ms", 0.60), ratio("Remove it", "ms", 0.65))
	}},
	{"Reclaim", func(b *bench) []row {
		return compare(4, func(measured bool) []float64 { return []float64{b.reclaim(wayOf(measured))} },
			ratio("Reclaim 50 pods, against one at a time", "ms", noTarget))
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

// life times a pod's start, stop and removal.
func (b *bench) life(w way, containers int) []float64 {
	var p pod
	return []float64{
		timed(func() { p = start(b.clients[w], b.newConfig(), containers, node.Forever) }),
		timed(func() { p.stop(b.Node, b.clients[w]) }), timed(func() { p.remove(b.Node, b.clients[w]) }),
	}
}

// reclaim gives back finished pods: their sandboxes, records and cgroups. The
// proxy does that itself when their directories go. The other ways take one
// pod at a time.
func (b *bench) reclaim(w way) float64 {
	var (
		pods  []pod
		names []string
	)
	for range reclaimPods {
		config := b.newConfig()
		config.Linux.CgroupParent = "/bench/pod" + config.GetMetadata().GetUid()
		config.Labels = map[string]string{"io.kubernetes.pod.uid": config.GetMetadata().GetUid()}
		if w == proxied {
			config.Annotations = map[string]string{"kubernetes.io/config.source": "api"}
			b.Must(os.Mkdir(b.podDir(config), 0o700))
		} else {
			// Or the proxy, which sees these pods too, would race for their cgroups.
			config.Linux.CgroupParent += "-direct"
		}
		pods, names = append(pods, start(b.clients[w], config, 1, "true")), append(names, config.GetMetadata().GetName())
	}
	b.Await("the containers to exit", func() bool {
		return !slices.ContainsFunc(b.clients[w].Containers(names...), func(c *runtimeapi.Container) bool {
			return c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED
		})
	})
	took := b.oneAtATime
	if w == proxied {
		took = b.byTheProxy
	}
	defer func() {
		if left := len(b.Direct().Sandboxes(names...)) + len(b.Cgroups("/bench/pod")); left > 0 {
			b.Must(fmt.Errorf("%d sandboxes and cgroups are left", left))
		}
	}()
	return took(w, pods)
}

func (b *bench) podDir(config *runtimeapi.PodSandboxConfig) string {
	return b.Path(node.KubeletRoot, "pods", config.GetMetadata().GetUid())
}

func (b *bench) oneAtATime(w way, pods []pod) float64 {
	hierarchies, err := os.ReadDir(b.Path("/sys/fs/cgroup"))
	b.Must(err)
	return timed(func() {
		for _, p := range pods {
			p.stop(b.Node, b.clients[w])
			p.remove(b.Node, b.clients[w])
			// What is not there fails harmlessly, and the caller checks that nothing is left.
			_ = os.Remove(b.Path("/sys/fs/cgroup", p.config.GetLinux().GetCgroupParent()))
			for _, h := range hierarchies {
				_ = os.Remove(b.Path("/sys/fs/cgroup", h.Name(), p.config.GetLinux().GetCgroupParent()))
			}
		}
	})
}

// byTheProxy reads from the pods' histories the time from the first one's being
// found gone to the last one's being reclaimed.
func (b *bench) byTheProxy(_ way, pods []pod) float64 {
	for _, p := range pods {
		b.Must(os.Remove(b.podDir(p.config)))
	}
	var times []*timestamppb.Timestamp
	for _, p := range pods {
		name := p.config.GetMetadata().GetName()
		b.Await(name+" to be reclaimed", func() bool { return b.inspect(p).GetPod().GetReclaimed() })
		for _, event := range b.inspect(p).GetHistory() {
			if event.GetKind() == "gone" || event.GetKind() == "reclaimed" {
				times = append(times, event.GetTime())
			}
		}
	}
	slices.SortFunc(times, func(a, b *timestamppb.Timestamp) int { return a.AsTime().Compare(b.AsTime()) })
	return times[len(times)-1].AsTime().Sub(times[0].AsTime()).Seconds() * 1000
}

func (b *bench) inspect(p pod) *adminpb.InspectPodResponse {
	reply, err := b.Admin().InspectPod(context.Background(), &adminpb.InspectPodRequest{Pod: p.config.GetMetadata().GetUid()})
	b.Must(err)
	return reply
}
