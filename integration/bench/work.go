package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// target names a row of the report, and the most that its ratio should be.
type target struct {
	name  string
	ratio float64
}

// work is something to time. One turn yields a sample for each of its targets.
type work struct {
	name    string
	targets []target
	// Each way gets rounds times turns turns, and the ways alternate between rounds.
	rounds, turns int
	turn          func(*bench, way) []time.Duration
}

const reclaimPods = 50

var works = []work{
	{"Relist", []target{{"Relist, 110 pods", 1.12}}, 100, 10, (*bench).relist},
	{"Status", []target{{"ContainerStatus", 1.40}}, 100, 50, (*bench).status},
	{"Start", []target{{"Start a pod of 2 containers", 1.05}}, 45, 1, (*bench).startPod},
	{"Stop1", []target{{"StopPodSandbox, 1 container", 1.05}}, 45, 1, func(b *bench, w way) []time.Duration { return b.tearDown(w, 1)[:1] }},
	{"Wide", []target{{"StopPodSandbox, 16 containers", 0.60}, {"RemovePodSandbox, 16 containers", 0.50}}, 18, 1,
		func(b *bench, w way) []time.Duration { return b.tearDown(w, 16) }},
	{"Reclaim", []target{{"Reclaim 50 pods", 0.60}}, 3, 1, (*bench).reclaim},
}

// measure turns the order of the ways each round, so that none always follows another.
func (b *bench) measure(w work) []result {
	results := make([]result, len(w.targets))
	for round := range w.rounds {
		for i := range ways {
			way := (way(round) + i) % ways
			for range w.turns {
				for row, took := range w.turn(b, way) {
					results[row].target = w.targets[row]
					results[row].samples[way] = append(results[row].samples[way], took)
				}
			}
		}
	}
	return results
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// relist decodes both replies, as the kubelet does.
func (b *bench) relist(w way) []time.Duration {
	var listed int
	took := timed(func() { listed = len(b.clients[w].Sandboxes()) + len(b.clients[w].Containers()) })
	if listed != 3*residents {
		b.Must(fmt.Errorf("listed %d records", listed))
	}
	return []time.Duration{took}
}

func (b *bench) status(w way) []time.Duration {
	if b.resident == "" {
		b.resident = b.Direct().Containers()[0].GetId()
	}
	return []time.Duration{timed(func() {
		_, err := b.clients[w].ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: b.resident})
		b.Must(err)
	})}
}

func (b *bench) stop(w way, p pod) {
	_, err := b.clients[w].StopPodSandbox(context.Background(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: p.sandbox})
	b.Must(err)
}

func (b *bench) remove(w way, p pod) {
	_, err := b.clients[w].RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.sandbox})
	b.Must(err)
}

func (b *bench) startPod(w way) []time.Duration {
	var p pod
	took := timed(func() { p = start(b.clients[w], b.newConfig(), 2, node.Forever) })
	b.stop(w, p)
	b.remove(w, p)
	return []time.Duration{took}
}

func (b *bench) tearDown(w way, containers int) []time.Duration {
	p := start(b.clients[w], b.newConfig(), containers, node.Forever)
	return []time.Duration{timed(func() { b.stop(w, p) }), timed(func() { b.remove(w, p) })}
}

// reclaim gives back finished pods: their sandboxes, records and cgroups. The
// proxy does that itself when their directories go. The other ways take one
// pod at a time.
func (b *bench) reclaim(w way) []time.Duration {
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
	return []time.Duration{took(w, pods)}
}

func (b *bench) podDir(config *runtimeapi.PodSandboxConfig) string {
	return b.Path(node.KubeletRoot, "pods", config.GetMetadata().GetUid())
}

func (b *bench) oneAtATime(w way, pods []pod) time.Duration {
	hierarchies, err := os.ReadDir(b.Path("/sys/fs/cgroup"))
	b.Must(err)
	return timed(func() {
		for _, p := range pods {
			b.stop(w, p)
			b.remove(w, p)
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
func (b *bench) byTheProxy(_ way, pods []pod) time.Duration {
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
	return times[len(times)-1].AsTime().Sub(times[0].AsTime())
}

func (b *bench) inspect(p pod) *adminpb.InspectPodResponse {
	reply, err := b.Admin().InspectPod(context.Background(), &adminpb.InspectPodRequest{Pod: p.config.GetMetadata().GetUid()})
	b.Must(err)
	return reply
}
