package shim

import (
	"context"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// This file judges a node on which nothing has gone wrong for settleTime.

// settleTime outlasts a call that hangs, and the longest wait for a retry after it.
const settleTime = 75 * time.Second

// mayRun reports whether a container of the pod runs, or was lost in this boot with nothing to prove its end.
func (w *world) mayRun(pod *simPod) bool {
	return len(w.processesThat(func(p *process) bool {
		unproven := pod.noCgroup && (p.ran || p.startInDoubt) && !p.shown && p.boot == w.boots && w.record(p.id) == nil
		return p.pod == pod && (p.alive() || unproven)
	})) > 0
}

// hasContainers asks the runtime, which also has those whose creation the kubelet never heard of.
func (w *world) hasContainers(pod *simPod) bool {
	reply, _ := w.runtime.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: labels(pod.uid)}})
	return len(reply.GetContainers()) > 0
}

// finished reports whether each main container has ended for good, by itself, and with a result that the proxy could read.
func (w *world) finished(pod *simPod) bool {
	return !slices.ContainsFunc(pod.spec.Main, func(name string) bool {
		return !w.hasProcess(pod, name, func(p *process) bool {
			return p.final() && p.ended && !p.stopIssued && (p.shown || w.record(p.id) != nil)
		})
	})
}

// expectGivenBack checks that no pod holds anything if the proxy has proof that it is over. That needs no kubelet.
func (w *world) expectGivenBack() {
	for _, pod := range w.pods {
		fromAPI := pod.origin == state.FromAPI
		gone := pod.deleted && (fromAPI && pod.specShown.binds() || pod.dirShown.binds() && pod.dir == 0 && w.kubelet != nil)
		// A kubelet with an old cache may mount a finished pod's volume again. It then goes on the API server's word.
		ended := fromAPI && !pod.deleted && (pod.apiEnded || w.finished(pod) && !pod.reclaimed)
		sandboxes := w.sandboxes(pod.uid)
		switch {
		case w.observe || w.mayRun(pod) || !gone && !ended:
		case pod.volume:
			w.failf("%s is over and keeps its volume", pod.uid)
		case pod.cgroup:
			w.failf("%s is over and keeps its cgroup", pod.uid)
		case slices.ContainsFunc(sandboxes, func(s *runtimeapi.PodSandbox) bool { return s.GetState() == ready }):
			w.failf("%s is over and keeps a ready sandbox", pod.uid)
		case gone && (len(sandboxes) > 0 || w.hasContainers(pod)):
			w.failf("%s is deleted and keeps its records", pod.uid)
		}
	}
}

// expectSettled checks that the kubelet has got each pod to run or to end.
func (w *world) expectSettled() {
	inSight := func(p *process) bool { return p.alive() && w.record(p.id) != nil }
	for _, pod := range w.pods {
		if (pod.deleted || pod.concluded) && w.hasProcess(pod, "", inSight) {
			w.failf("%s is over, and the kubelet has not got it stopped", pod.uid)
		}
		if pod.deleted {
			continue
		}
		begun := w.hasContainers(pod) || w.hasProcess(pod, "", func(p *process) bool { return p.ran || p.startInDoubt })
		for _, name := range pod.spec.Main {
			succeeded := w.hasProcess(pod, name, func(p *process) bool { return p.ended && p.exitCode == 0 })
			ought := pod.spec.Policy == state.Always || pod.spec.Policy == state.OnFailure && !succeeded || !begun
			if ought && !w.hasProcess(pod, name, (*process).alive) {
				w.failf("%s: container %s ought to run and does not", pod.uid, name)
			}
		}
		working := w.isWorking(pod)
		for _, name := range pod.spec.Sidecars {
			if working && !w.hasProcess(pod, name, (*process).alive) {
				w.failf("%s: sidecar %s is left down while the pod's work runs", pod.uid, name)
			}
		}
		forgotten := w.hasProcess(pod, "", func(p *process) bool { return p.alive() && !inSight(p) })
		if !pod.concluded && !working && !forgotten && !w.observe {
			w.failf("%s hangs: none of its work runs, and the kubelet has not ended it", pod.uid)
		}
	}
}
