package shim

import (
	"bytes"
	"slices"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// This file has the simulated kubelet's hooks and stops.

const postStartCommand, preStopCommand = "postStart", "preStop"

// runHook is a hook's command in its container, and returns its exit code. A preStop hook may end the container.
func (w *world) runHook(p *process, request []byte) int32 {
	switch fate := w.draw("hook "+p.id, 6); {
	case fate == 0 && w.faulty:
		return 1
	case fate > 2 && bytes.Contains(request, []byte(preStopCommand)):
		p.stopIssued = true
		w.end(p, 0)
	}
	return 0
}

// hook reports whether the command succeeded.
func (k *simKubelet) hook(p *process, command string) bool {
	proxy, before := k.w.proxy, p.hooks
	reply, err := k.ExecSync(k.ctx, &runtimeapi.ExecSyncRequest{ContainerId: p.id, Cmd: []string{command}})
	k.w.tell("%s: the %s hook of %s (%.6s) returns code %d, error %v", p.pod.uid, command, p.name, p.id, reply.GetExitCode(), err)
	if made := p.hooks - before; made != 1 && k.ctx.Err() == nil && !k.lostCall(proxy) {
		k.w.failf("%s: the %s hook of %s reached the runtime %d times", p.pod.uid, command, p.name, made)
	}
	return err == nil && reply.GetExitCode() == 0
}

// lostCall reports whether a call that was made while this was the proxy has failed for lack of it.
func (k *simKubelet) lostCall(proxy *simProxy) bool {
	return !k.direct && (proxy == nil || proxy != k.w.proxy)
}

// postStart follows a start that the kubelet saw succeed. If the hook fails, it kills the container.
func (k *simKubelet) postStart(p *process) {
	if slices.Contains(p.pod.spec.PostStart, p.name) && !k.hook(p, postStartCommand) {
		k.preStop(p)
		k.stop(p)
	}
}

// preStop is followed by the stop, whatever comes of it.
func (k *simKubelet) preStop(p *process) {
	if slices.Contains(p.pod.preStop, p.name) {
		k.hook(p, preStopCommand)
	}
}

func (k *simKubelet) stop(p *process) bool {
	if k.ctx.Err() != nil {
		return false
	}
	proxy := k.w.proxy
	k.w.stopIssued(p.id)
	p.stopLost = false
	_, err := k.StopContainer(k.ctx, &runtimeapi.StopContainerRequest{ContainerId: p.id})
	k.answered(p.pod, "the stop of "+p.name, err)
	p.stopLost = k.ctx.Err() == nil && k.lostCall(proxy)
	return err == nil
}

// stopAll stops a pod's containers in parallel, then its sidecars, and then its sandboxes even if those stops have failed.
func (k *simKubelet) stopAll(pod *simPod, cache *podCache) bool {
	up := map[string]bool{}
	for _, sidecars := range []bool{false, true} {
		var stops sync.WaitGroup
		for _, s := range cache.containers {
			if p := k.w.processes[s.GetId()]; s.GetState() == running && p.isSidecar() == sidecars {
				up[p.sandbox] = true
				stops.Add(1)
				k.w.act(func() {
					defer stops.Done()
					k.preStop(p)
					k.stop(p)
				})
			}
		}
		k.w.unlocked(stops.Wait)
	}
	if len(up) > 0 && k.lostCall(k.w.proxy) { // systemd holds the socket, and the next call may wait there for a proxy
		k.w.sleep(k.ctx, k.w.upTo(pod.uid, 8*time.Second))
	}
	for _, s := range cache.sandboxes {
		if s.GetState() != ready && !up[s.GetId()] {
			continue
		}
		k.w.stopIssued(s.GetId())
		if _, err := k.StopPodSandbox(k.ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: s.GetId()}); err != nil {
			k.answered(pod, "the stop of its sandbox", err)
			return false
		}
	}
	return true
}
