package shim

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

var (
	histories = flag.Uint64("histories", 60, "how many histories the simulation plays")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first")
)

// TestSimulation plays seeded histories of four pods. It checks that a finished container never
// runs again where that is promised; that no result is false or changes; that no init container,
// hook or grace period is skipped; that nothing is reclaimed from a pod that runs, or will; and that
// in the end each container that ought to run does, no pod hangs, and each that is over is reclaimed.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*histories && !t.Failed(); seed++ {
		simulate(t, seed, func(w *world) {
			w.observe = w.draw("observe", 12) == 0
			for i := range 4 {
				w.addPod(fmt.Sprint("pod", i))
			}
			w.faulty, w.apiSynced = true, w.draw("api", 3) > 0
			w.startProxy()
			w.startKubelet(false, false)
			if w.draw("early", 3) == 0 {
				w.rebootAmidStarts()
			}
			for range 50 {
				w.pass(w.upTo("pause", 4*time.Second))
				w.happen()
			}
			w.tell("all is well from here on")
			w.faulty, w.rootUnreadable, w.apiSynced = false, false, true
			if w.kubelet != nil && w.kubelet.direct {
				w.killKubelet()
			}
			w.startProxy()
			w.sourceChanged()
			if w.kubelet == nil {
				w.pass(settleTime)
				w.expectGivenBack()
			}
			w.startKubelet(false, false)
			w.pass(settleTime)
			w.expectGivenBack()
			w.expectSettled()
		})
	}
}

func simulate(t *testing.T, seed uint64, play func(*world)) {
	t.Helper()
	defer func(was func() time.Time) { inflight.Now = was }(inflight.Now)
	inflight.Now = time.Now
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(seed)
		w.journal, w.reserved = inflight.Beside(t.TempDir()+"/socket"), map[string]bool{}
		w.act(func() {
			defer w.crashProxy()
			defer w.killKubelet()
			play(w)
		})
		w.actors.Wait()
		time.Sleep(time.Minute) // for the questions that nobody waits for
		if w.failure != "" {
			t.Errorf("with -seed %d -histories 1: %s", seed, w.failure)
		}
	})
}

func (w *world) pass(d time.Duration) { w.sleep(context.Background(), d) }

func (w *world) addPod(uid string) {
	pod := &simPod{uid: uid, origin: pick(w, []state.Origin{state.FromAPI, "file"}), noCgroup: w.draw("cgroup", 5) == 0, spec: state.Spec{
		Policy: pick(w, []state.RestartPolicy{state.Always, state.OnFailure, state.Never, state.Never}),
		Init:   []string{"init"}[:w.draw("init", 3)/2], Main: []string{"a", "b"}[:1+w.draw("main", 2)],
	}}
	pod.spec.Sidecars = []string{"sidecar"}[:w.draw("sidecar", 5)/3]
	if pod.first = slices.Concat(pod.spec.Init, pod.spec.Sidecars); w.draw("order", 2) == 0 {
		slices.Reverse(pod.first)
	}
	for _, name := range slices.Concat(pod.spec.Sidecars, pod.spec.Main) {
		if w.draw("postStart", 3) == 0 {
			pod.spec.PostStart = append(pod.spec.PostStart, name)
		}
		if w.draw("preStop", 3) == 0 {
			pod.preStop = append(pod.preStop, name)
		}
	}
	pod.staleMirror = pod.origin != state.FromAPI && pod.spec.Policy == state.Always && w.draw("mirror", 3) == 0
	w.pods = append(w.pods, pod)
	w.tell("%s is from %s: %+v, first: %v, preStop: %v, stale mirror: %t, no cgroup: %t",
		uid, pod.origin, pod.spec, pod.first, pod.preStop, pod.staleMirror, pod.noCgroup)
	pod.list("")
}

func (pod *simPod) list(phase state.Phase) {
	pod.listing = &state.Listing{UID: pod.uid, Namespace: "ns", Name: pod.uid, Origin: pod.origin, Mirror: pod.origin != state.FromAPI, Spec: pod.spec, Phase: phase}
	if pod.staleMirror {
		pod.listing.Spec.Policy = state.Never
	}
}

func (w *world) reportEnded(pod *simPod) {
	if pod.origin == state.FromAPI && w.apiSynced && !pod.apiEnded && !pod.deleted {
		w.tell("%s: the API server has it as terminal", pod.uid)
		pod.apiEnded = true
		pod.list(state.PodFailed)
		w.sourceChanged()
	}
}

func pick[T any](w *world, from []T) (orZero T) {
	if len(from) == 0 {
		return orZero
	}
	return from[w.draw("pick", len(from))]
}

// happen does one thing to the node.
func (w *world) happen() {
	pod, victim := pick(w, w.pods), pick(w, w.processesThat((*process).alive))
	if w.draw("recover", 3) > 0 {
		w.startProxy()
	}
	if w.draw("recover", 3) == 0 {
		w.startKubelet(w.draw("bypass", 10) == 0, w.draw("collects", 3) == 0)
	}
	w.rootUnreadable = false
	switch n := w.draw("event", 40); {
	case n < 9 && victim != nil:
		w.end(victim, pick(w, []int32{0, 0, 3}))
	case n < 13:
		w.prune(true)
	case n < 16:
		w.act(func() { w.prune(false) })
	case n < 19:
		w.crashProxy()
		if n == 18 {
			w.prune(true)
		}
	case n < 23:
		w.killKubelet()
	case n < 26 && w.kubelet != nil:
		k := w.kubelet
		w.act(func() { k.collect(true) })
	case n < 29:
		w.apiSynced = !w.apiSynced
		w.tell("the API server is synced: %t", w.apiSynced)
		w.sourceChanged()
	case n < 31:
		pod.newImage = true
	case n < 34:
		w.deleteOrRestore(pod)
	case n == 34 || n == 38:
		w.reboot()
	case n == 35 && victim != nil && !victim.pod.excused && w.draw("hide", 2) == 0:
		w.tell("%s: the runtime forgets %s, which runs on", victim.pod.uid, victim.name)
		victim.pod.excused = true
		w.runtime.Lose(victim.id)
	case n == 36:
		w.tell("the kubelet's root cannot be read")
		w.rootUnreadable = true
	case n == 37:
		w.moveRoot()
	}
}

func (w *world) sandboxes(uid string) []*runtimeapi.PodSandbox {
	reply, _ := w.runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
	slices.SortFunc(reply.GetItems(), func(a, b *runtimeapi.PodSandbox) int { return int(a.GetCreatedAt() - b.GetCreatedAt()) })
	return slices.DeleteFunc(reply.GetItems(), func(s *runtimeapi.PodSandbox) bool { return uid != "" && s.GetMetadata().GetUid() != uid })
}

// prune removes dead containers and sandboxes, behind the proxy's back or through it.
func (w *world) prune(direct bool) {
	w.tell("a prune (direct: %t)", direct)
	ctx, crictl := context.Background(), w.client(state.Other, false)
	for _, p := range w.processesThat(func(p *process) bool { return w.record(p.id).GetState() == exited }) {
		if direct {
			w.runtime.Lose(p.id)
		} else {
			w.stopIssued(p.id) // a removal kills, for all that the proxy may know
			_, _ = crictl.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: p.id})
		}
	}
	for _, s := range w.sandboxes("") {
		left, _ := w.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: s.GetId()}})
		if s.GetState() == ready || len(left.GetContainers()) > 0 {
			continue
		}
		if direct {
			w.runtime.Lose(s.GetId())
		} else {
			_, _ = crictl.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: s.GetId()})
		}
	}
}

func (w *world) deleteOrRestore(pod *simPod) {
	switch {
	case !pod.deleted:
		w.tell("%s is deleted", pod.uid)
		pod.deleted, pod.listing = true, nil
	case pod.origin != state.FromAPI && pod.dir == 0 && len(w.sandboxes(pod.uid)) == 0 && !w.hasProcess(pod, "", (*process).alive):
		w.tell("%s: its manifest returns", pod.uid)
		pod.deleted, pod.reclaimed, pod.excused = false, false, w.kubelet != nil && w.kubelet.direct
		pod.life++
		pod.specShown, pod.dirShown = showing{}, showing{}
		pod.list("")
	}
	w.sourceChanged()
}

func (w *world) reboot() {
	w.crashProxy()
	w.killKubelet()
	w.pass(time.Millisecond)
	w.boots++
	w.served = false
	if w.draw("wipe", 2) == 0 {
		w.tell("the node reboots, and the runtime keeps its records")
		for _, p := range w.processesThat((*process).alive) {
			w.end(p, 255)
		}
		listed, _ := w.runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
		for _, s := range listed.GetItems() {
			_, _ = w.runtime.StopPodSandbox(context.Background(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: s.GetId()})
		}
		return
	}
	w.tell("the node reboots, and the runtime is wiped")
	for _, p := range w.processesThat((*process).alive) {
		p.ended, p.endedAt, p.exitCode = true, time.Now(), -1
	}
	w.runtime.Lose()
}

// rebootAmidStarts cuts the power just after one of the first containers is created or
// started. Chance alone seldom does, as a pod spends only moments half started.
func (w *world) rebootAmidStarts() {
	ran := func(p *process) bool { return p.ran }
	steps, deadline := 1+w.draw("steps", 12), time.Now().Add(10*time.Second)
	for len(w.processes)+len(w.processesThat(ran)) < steps && time.Now().Before(deadline) {
		w.pass(5 * time.Millisecond)
	}
	w.reboot()
}

// moveRoot copies the kubelet's root to a new disk, and empties the old one before it mounts that.
func (w *world) moveRoot() {
	w.killKubelet()
	w.tell("the kubelet's root is moved")
	var copied []*simPod
	for _, pod := range w.pods {
		if pod.dir != 0 {
			pod.dir, copied = 0, append(copied, pod)
		}
	}
	w.pass(w.upTo("move", 10*time.Second))
	w.inodes++
	w.podsDir = w.inodes
	for _, pod := range copied {
		w.inodes++
		pod.dir = w.inodes
	}
}
