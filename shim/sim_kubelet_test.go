package shim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	created = runtimeapi.ContainerState_CONTAINER_CREATED
	running = runtimeapi.ContainerState_CONTAINER_RUNNING
	exited  = runtimeapi.ContainerState_CONTAINER_EXITED
	ready   = runtimeapi.PodSandboxState_SANDBOX_READY
)

// simKubelet is one kubelet process. It decides as the real one does, from the
// spec and from a cache that it fills again only when two of its lists differ.
type simKubelet struct {
	runtimeapi.RuntimeServiceClient

	w      *world
	caller state.Caller
	direct bool
	began  time.Time
	ctx    context.Context
	kill   context.CancelFunc

	listedAt time.Time         // when the last whole relist began
	listed   map[string]string // what it had of each pod
}

// podCache is a pod's statuses as the kubelet last read them.
type podCache struct {
	listed     string
	sandboxes  []*runtimeapi.PodSandboxStatus // newest first
	containers []*runtimeapi.ContainerStatus  // newest first
	sandboxOf  map[string]string
}

func (c *podCache) latest(name string) *runtimeapi.ContainerStatus {
	if i := slices.IndexFunc(c.containers, func(s *runtimeapi.ContainerStatus) bool { return s.GetMetadata().GetName() == name }); i >= 0 {
		return c.containers[i]
	}
	return nil
}

func (w *world) startKubelet(direct, collectsFirst bool) {
	if w.kubelet != nil {
		return
	}
	w.kubelets++
	k := &simKubelet{w: w, caller: state.Caller(fmt.Sprint("kubelet", w.kubelets)), direct: direct, began: time.Now()}
	k.RuntimeServiceClient = w.client(k.caller, direct)
	k.ctx, k.kill = context.WithCancel(context.Background())
	w.kubelet = k
	w.tell("%s starts (bypassing: %t)", k.caller, direct)
	for _, pod := range w.pods {
		if direct { // it sees no tombstone, so like a stock one it may run anew what was rightly reclaimed
			pod.excused, pod.reclaimed = true, false
		}
		w.act(func() { k.work(pod) })
	}
	w.act(func() {
		if collectsFirst {
			k.collect(true)
		}
		for round := 1; w.sleep(k.ctx, time.Second); round++ {
			if k.relist(); round%15 == 0 {
				k.collect(false)
			}
		}
	})
}

func (w *world) killKubelet() {
	if w.kubelet != nil {
		w.tell("%s is killed", w.kubelet.caller)
		if w.proxy == nil || !w.proxy.callers[w.kubelet.caller] { // nothing tells it from one that bypassed the proxy
			for _, p := range w.processesThat(func(p *process) bool { return p.ran && !p.shown && (p.ended || w.record(p.id) == nil) }) {
				p.stopIssued = true
			}
		}
		w.kubelet.kill()
		w.kubelet = nil
	}
}

func (k *simKubelet) list(selector map[string]string) ([]*runtimeapi.PodSandbox, []*runtimeapi.Container, error) {
	sandboxes, err := k.ListPodSandbox(k.ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: selector}})
	if err != nil {
		return nil, nil, err
	}
	containers, err := k.ListContainers(k.ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: selector}})
	slices.SortFunc(sandboxes.GetItems(), func(a, b *runtimeapi.PodSandbox) int {
		return cmp.Or(cmp.Compare(b.GetCreatedAt(), a.GetCreatedAt()), cmp.Compare(a.GetId(), b.GetId()))
	})
	slices.SortFunc(containers.GetContainers(), func(a, b *runtimeapi.Container) int {
		return cmp.Or(cmp.Compare(b.GetCreatedAt(), a.GetCreatedAt()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return sandboxes.GetItems(), containers.GetContainers(), err
}

func (k *simKubelet) relist() {
	began, listed := time.Now(), map[string]string{}
	sandboxes, containers, err := k.list(nil)
	for _, s := range sandboxes {
		listed[s.GetMetadata().GetUid()] += fmt.Sprintf("%.6s=%d ", s.GetId(), s.GetState())
	}
	for _, c := range containers {
		listed[c.GetLabels()[cri.UIDLabel]] += fmt.Sprintf("%.6s=%d ", c.GetId(), c.GetState())
	}
	if err == nil {
		k.listedAt, k.listed = began, listed
	}
}

// read fills a pod's cache, or returns nil. A record that is not found is left out.
func (k *simKubelet) read(pod *simPod) *podCache {
	cache := &podCache{listed: k.listed[pod.uid], sandboxOf: map[string]string{}}
	sandboxes, containers, err := k.list(labels(pod.uid))
	failed := func(err error) bool { return err != nil && !cri.IsNotFound(err) }
	for _, s := range sandboxes {
		if reply, err := k.PodSandboxStatus(k.ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: s.GetId()}); failed(err) {
			return nil
		} else if err == nil {
			cache.sandboxes = append(cache.sandboxes, reply.GetStatus())
		}
	}
	for _, c := range containers {
		if reply, err := k.ContainerStatus(k.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.GetId()}); failed(err) {
			return nil
		} else if err == nil {
			cache.containers, cache.sandboxOf[c.GetId()] = append(cache.containers, reply.GetStatus()), c.GetPodSandboxId()
		}
	}
	if err != nil {
		return nil
	}
	return cache
}

// work is a pod's worker. Each sync waits for a relist that began after the last one ended.
func (k *simKubelet) work(pod *simPod) {
	var cache *podCache
	ended, life := false, pod.life
	for synced := time.Now(); k.w.sleep(k.ctx, 300*time.Millisecond+k.w.upTo(pod.uid, 400*time.Millisecond)); {
		if !k.listedAt.After(synced) {
			continue
		}
		if cache == nil || cache.listed != k.listed[pod.uid] {
			if cache = k.read(pod); cache == nil {
				continue
			}
		}
		if life != pod.life {
			ended, life = false, pod.life
		}
		ended = ended || pod.apiEnded || k.terminal(pod, cache)
		pod.concluded = ended
		switch {
		case pod.deleted && k.stopAll(pod, cache):
			if pod.dir != 0 && k.ctx.Err() == nil {
				k.w.tell("%s: its directory is removed", pod.uid)
				pod.dir, pod.volume = 0, false
			}
		case pod.deleted:
		case ended && k.stopAll(pod, cache):
			k.w.reportEnded(pod)
		case !ended:
			k.sync(pod, cache)
		}
		synced = time.Now()
	}
}

func (pod *simPod) restarts(s *runtimeapi.ContainerStatus) bool {
	return s == nil || s.GetState() == created ||
		s.GetState() == exited && (pod.spec.Policy == state.Always || pod.spec.Policy == state.OnFailure && s.GetExitCode() != 0)
}

// terminal reports whether the pod is over, or will be once its sidecars are stopped.
func (k *simKubelet) terminal(pod *simPod, cache *podCache) bool {
	for _, name := range pod.spec.Init {
		if s := cache.latest(name); s.GetState() == exited && s.GetExitCode() != 0 && pod.spec.Policy == state.Never {
			return true
		}
	}
	for _, name := range pod.spec.Sidecars {
		if cache.latest(name).GetState() == created && !k.w.hasProcess(pod, name, func(p *process) bool { return p.ran }) {
			return false // one that still waits keeps the pod Pending
		}
	}
	return !slices.ContainsFunc(pod.spec.Main, func(name string) bool {
		return pod.restarts(cache.latest(name)) || cache.latest(name).GetState() != exited
	})
}

func (k *simKubelet) sync(pod *simPod, cache *podCache) {
	if pod.dir == 0 {
		k.w.inodes++
		pod.dir = k.w.inodes
	}
	pod.volume, pod.cgroup = true, !pod.noCgroup
	if len(cache.sandboxes) == 0 || cache.sandboxes[0].GetState() != ready {
		k.newSandbox(pod, cache)
		return
	}
	sandbox := cache.sandboxes[0].GetId()
	initialized := slices.ContainsFunc(cache.containers, func(s *runtimeapi.ContainerStatus) bool {
		return cache.sandboxOf[s.GetId()] == sandbox && slices.Contains(pod.spec.Main, s.GetMetadata().GetName())
	})
	if !k.initialize(pod, cache, sandbox, initialized) {
		return
	}
	for _, name := range pod.spec.Main {
		if s := cache.latest(name); s.GetState() == running && pod.newImage {
			k.replace(pod, sandbox, s)
		} else if pod.restarts(s) {
			k.launch(pod, sandbox, name)
		}
	}
}

// initialize starts the next init container, and each sidecar that is down. It reports whether the main containers'
// turn has come. Like the kubelet, it takes any status of a container for proof that those before it have had theirs.
func (k *simKubelet) initialize(pod *simPod, cache *podCache, sandbox string, initialized bool) bool {
	for i, name := range pod.first {
		s, sidecar := cache.latest(name), slices.Contains(pod.spec.Sidecars, name)
		passed := initialized || slices.ContainsFunc(pod.first[i+1:], func(later string) bool { return cache.latest(later) != nil })
		if sidecar && s.GetState() == running || !sidecar && (passed || s.GetState() == exited && s.GetExitCode() == 0) {
			continue
		}
		if s.GetState() != running {
			k.launch(pod, sandbox, name)
		}
		if !passed {
			return false
		}
	}
	return true
}

// replace stops a container for a new image, under any policy, and starts it again after a slow pull.
func (k *simKubelet) replace(pod *simPod, sandbox string, s *runtimeapi.ContainerStatus) {
	name := s.GetMetadata().GetName()
	k.w.tell("%s: %s is stopped for a new image", pod.uid, name)
	pod.newImage = false
	p := k.w.processes[s.GetId()]
	p.unprotected = true
	k.preStop(p)
	if p.ended && time.Since(p.endedAt) >= simGrace { // the cache is old, which only the grace allows for
		pod.excused, pod.reclaimed = true, false
	}
	if k.stop(p) && k.w.sleep(k.ctx, k.w.upTo("pull", 15*time.Second)) {
		k.launch(pod, sandbox, name)
	}
}

func (k *simKubelet) newSandbox(pod *simPod, cache *podCache) {
	config := staticPod(pod.uid)
	config.Annotations["kubernetes.io/config.source"] = string(pod.origin)
	if len(cache.sandboxes) > 0 {
		config.Metadata.Attempt = cache.sandboxes[0].GetMetadata().GetAttempt() + 1
	}
	if !k.stopAll(pod, cache) || pod.spec.Policy == state.Never && len(cache.sandboxes) > 0 && len(cache.containers) > 0 {
		return
	}
	for _, s := range cache.containers {
		if slices.Contains(pod.first, s.GetMetadata().GetName()) && !k.remove(s.GetId()) {
			return
		}
	}
	_, err := k.RunPodSandbox(k.ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
	k.answered(pod, "a sandbox", err)
}

func (k *simKubelet) launch(pod *simPod, sandbox, name string) {
	pod.attempts++ // as if each left a log file
	reply, err := k.CreateContainer(k.ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId: sandbox, Config: &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: name, Attempt: pod.attempts}, Labels: labels(pod.uid)},
	})
	if err == nil {
		p := &process{id: reply.GetContainerId(), pod: pod, life: pod.life, boot: k.w.boots, sandbox: sandbox, name: name}
		k.w.processes[p.id] = p
		if _, err = k.StartContainer(k.ctx, &runtimeapi.StartContainerRequest{ContainerId: p.id}); err == nil {
			k.postStart(p)
		}
	}
	k.answered(pod, name, err)
}

func (k *simKubelet) answered(pod *simPod, what string, err error) {
	if err != nil && k.ctx.Err() == nil {
		k.w.tell("%s: %s failed: %v", pod.uid, what, err)
	}
	if status.Code(err) == codes.FailedPrecondition {
		k.w.refused(pod, what)
	}
}

func (k *simKubelet) remove(id string) bool {
	if _, err := k.ContainerStatus(k.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id}); err != nil {
		return cri.IsNotFound(err)
	}
	k.w.collected(id)
	_, err := k.RemoveContainer(k.ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	return err == nil
}

// collect removes what is left of deleted pods and, if it is set to keep none, every dead container.
func (k *simKubelet) collect(keepNone bool) {
	sandboxes, containers, _ := k.list(nil)
	for _, c := range containers {
		if pod := k.w.pod(c.GetLabels()[cri.UIDLabel]); c.GetState() == exited && keepNone || c.GetState() != running && pod.deleted {
			k.remove(c.GetId())
		}
	}
	for _, s := range sandboxes {
		if pod := k.w.pod(s.GetMetadata().GetUid()); pod.deleted && pod.dir == 0 {
			k.w.stopIssued(s.GetId())
			_, _ = k.RemovePodSandbox(k.ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: s.GetId()})
		}
	}
}
