package shim

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/driver"
	"github.com/cri-ledger/cri-ledger/state"
)

// This file keeps what really happened on the simulated node, and holds the proxy to its promises by that.
// No verdict rests on the ledger.

type simPod struct {
	uid    string
	origin state.Origin
	spec   state.Spec
	// first has the init containers and the sidecars, in order. preStop names the containers that have that hook.
	first, preStop []string
	// staleMirror has the source say Never, whatever the policy is.
	staleMirror bool
	// noCgroup leaves a search for the pod's processes nowhere to look.
	noCgroup bool

	listing                     *state.Listing
	dir                         uint64
	life                        int
	attempts                    uint32
	deleted, apiEnded, newImage bool
	// The kubelet makes both, and leaves the cgroup for the proxy to remove.
	volume, cgroup bool
	// specShown and dirShown are of this life.
	specShown, dirShown showing

	// concluded is the kubelet's word, at its last sync, that the pod has ended.
	concluded bool
	// reclaimed is a life in which the proxy has taken the volume.
	reclaimed bool
	// excused is a life in which the proxy promises only to do no harm, as a kubelet
	// bypassed it or the runtime lost a container that ran on.
	excused bool
}

// process is a container, from its creation.
type process struct {
	id, sandbox, name string
	pod               *simPod
	life, boot        int

	ran, ended bool
	endedAt    time.Time
	exitCode   int32
	// starter is the context of the call that starts it.
	starter context.Context
	// hooks counts those that have reached the runtime.
	hooks int
	// stopLost means that the kubelet's last stop of it was lost with the proxy.
	stopLost bool
	// startInDoubt means that the answer to its start did not arrive.
	startInDoubt bool
	// stopIssued means that a stop may have been what ended it.
	stopIssued bool
	// statusFailed means that the runtime once gave no status of it in time.
	statusFailed bool
	// shown means that a reply through the proxy has had its true exit code.
	shown bool
	// unprotected means that the kubelet may run it again, by the limits in docs/how-it-works.md.
	unprotected bool
}

func (p *process) alive() bool { return p != nil && p.ran && !p.ended }

func (p *process) isSidecar() bool { return slices.Contains(p.pod.spec.Sidecars, p.name) }

// works reports whether the container runs, and is one for whose sake the sidecars do.
func (p *process) works() bool { return p.alive() && !p.isSidecar() }

// final reports whether the container must never run again.
func (p *process) final() bool {
	pod := p.pod
	return p.ran && p.life == pod.life && !pod.excused && !p.unprotected && (p.shown || !p.statusFailed) && slices.Contains(pod.spec.Main, p.name) &&
		(pod.spec.Policy == state.Never || pod.spec.Policy == state.OnFailure && p.shown && p.exitCode == 0)
}

func (w *world) pod(uid string) *simPod {
	return w.pods[slices.IndexFunc(w.pods, func(pod *simPod) bool { return pod.uid == uid })]
}

func (w *world) processesThat(match func(*process) bool) (found []*process) {
	for _, p := range w.processes {
		if match(p) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b *process) int { return strings.Compare(a.id, b.id) })
	return found
}

func (w *world) processesUnder(id string) []*process {
	return w.processesThat(func(p *process) bool { return p.id == id || p.sandbox == id })
}

func (w *world) hasProcess(pod *simPod, name string, match func(*process) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(w.processes)), func(p *process) bool {
		return p.pod == pod && p.life == pod.life && (name == "" || p.name == name) && match(p)
	})
}

func (w *world) record(id string) *runtimeapi.ContainerStatus {
	reply, _ := w.runtime.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	return reply.GetStatus()
}

// syncProcesses takes in what a call did in the runtime.
func (w *world) syncProcesses(method, id string) {
	if strings.HasSuffix(method, "Status") || id == "" {
		return
	}
	for _, p := range w.processesUnder(id) {
		switch s := w.record(p.id); {
		case !p.ran && s.GetState() == running:
			w.started(p)
		case p.alive() && s.GetState() == exited:
			w.end(p, s.GetExitCode())
		}
	}
}

func (w *world) started(p *process) {
	pod := p.pod
	w.tell("%s: %s (%.6s) runs", pod.uid, p.name, p.id)
	if w.hasProcess(pod, p.name, (*process).final) && !w.observe {
		w.failf("%s: finished container %s ran again", pod.uid, p.name)
	}
	if pod.reclaimed && !pod.staleMirror && !pod.deleted && !pod.apiEnded {
		w.failf("%s: container %s runs in a pod that has lost its volume", pod.uid, p.name)
	}
	for _, name := range pod.first {
		if name == p.name {
			break
		}
		if !w.hasProcess(pod, name, func(o *process) bool {
			return o.sandbox == p.sandbox && o.ran && (o.isSidecar() || o.ended && o.exitCode == 0)
		}) {
			w.failf("%s: %s runs in a sandbox in which %s was skipped", pod.uid, p.name, name)
		}
	}
	p.ran = true
	if slices.Contains(pod.spec.Init, p.name) {
		w.act(func() {
			w.sleep(context.Background(), w.upTo(p.id, 2*time.Second))
			w.end(p, 0)
		})
	}
}

// carried is a start that the runtime was left to finish after its caller had gone.
func (w *world) carried(p *process) {
	w.tell("%s: the start of %s (%.6s) is carried through", p.pod.uid, p.name, p.id)
	switch {
	case slices.Contains(p.pod.spec.PostStart, p.name):
		w.failf("%s: %s was carried through, and nobody runs its postStart hook", p.pod.uid, p.name)
	case w.observe || p.pod.spec.Policy != state.Never && !p.pod.staleMirror:
		w.failf("%s: %s was carried through for no reason", p.pod.uid, p.name)
	}
}

// isWorking leaves out a container that the runtime has forgotten, as the kubelet goes by a later run of it.
func (w *world) isWorking(pod *simPod) bool {
	return w.hasProcess(pod, "", func(p *process) bool { return p.works() && w.record(p.id) != nil })
}

// refused is the proxy's no to the kubelet's call for a container.
func (w *world) refused(pod *simPod, name string) {
	if slices.Contains(pod.spec.Sidecars, name) && w.isWorking(pod) {
		w.failf("%s: sidecar %s was refused while the pod's work runs", pod.uid, name)
	}
}

func (w *world) end(p *process, code int32) {
	if p.alive() {
		w.tell("%s: %s (%.6s) ends with code %d", p.pod.uid, p.name, p.id, code)
		p.ended, p.endedAt, p.exitCode = true, time.Now(), code
		w.runtime.Exit(p.id, code)
	}
}

func (w *world) sandboxRan(id string) {
	reply, _ := w.runtime.PodSandboxStatus(context.Background(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	pod := w.pod(reply.GetStatus().GetMetadata().GetUid())
	w.tell("%s: sandbox %.6s runs", pod.uid, id)
	unfinished := func(name string) bool {
		return !w.hasProcess(pod, name, func(p *process) bool { return p.final() && p.shown })
	}
	if !slices.ContainsFunc(pod.spec.Main, unfinished) && !w.observe && !pod.deleted {
		w.failf("%s: a finished pod got a new sandbox", pod.uid)
	}
}

// arrived sees each call reach the runtime.
func (w *world) arrived(method, id string, byProxy bool) {
	for _, p := range w.processesUnder(id) {
		if method == "ExecSync" {
			p.hooks++
		} else if strings.HasPrefix(method, "Stop") && p.stopLost && p.alive() && w.record(p.id) != nil {
			w.failf("%s: %s is killed with no grace, as its stop was lost with the proxy", p.pod.uid, p.name)
		}
	}
	if !byProxy || !strings.HasPrefix(method, "Stop") && !strings.HasPrefix(method, "Remove") {
		return
	}
	for _, p := range w.processesUnder(id) {
		sandbox, _ := w.runtime.PodSandboxStatus(context.Background(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: p.sandbox})
		up := sandbox != nil && sandbox.GetStatus().GetState() == ready
		if p.id == id && !p.ran && !up && !w.observe {
			continue // it can never start
		}
		if up {
			w.expectGraceOver(p.pod, method)
		}
		if w.expectReclaimable(p.pod, method); strings.HasPrefix(method, "Remove") && !p.pod.deleted && p.life == p.pod.life {
			w.failf("%s: the proxy removed a record that a stock node keeps", p.pod.uid)
		}
	}
}

func (w *world) volumeReleased(pod *simPod) {
	if pod.volume {
		w.released(pod, "its volume")
		pod.volume, pod.reclaimed = false, true
	}
}

func (w *world) cgroupReleased(pod *simPod) {
	if pod.cgroup {
		if w.released(pod, "its cgroup"); pod.volume {
			w.failf("%s: its cgroup is removed while its volume is mounted", pod.uid)
		}
		pod.cgroup = false
	}
}

func (w *world) released(pod *simPod, what string) {
	w.tell("%s: %s is reclaimed", pod.uid, what)
	w.expectReclaimable(pod, what)
	w.expectGraceOver(pod, what)
	// A pod whose manifest has returned has nothing of its new life until it has a directory.
	if pod.origin != state.FromAPI && !pod.deleted && (pod.dir != 0 || pod.life == 0) {
		w.failf("%s: reclaimed from a static pod that still exists: %s", pod.uid, what)
	}
}

// expectGraceOver checks that the kubelet had its time, which cannot have begun while a container ran.
func (w *world) expectGraceOver(pod *simPod, what string) {
	if !pod.excused && w.hasProcess(pod, "", func(p *process) bool { return p.ended && time.Since(p.endedAt) < simGrace }) {
		w.failf("%s: reclaimed within the grace after a container's end: %s", pod.uid, what)
	}
}

func (w *world) expectReclaimable(pod *simPod, what string) {
	switch {
	case w.observe:
		w.failf("%s: reclaimed in observe mode: %s", pod.uid, what)
	case w.hasProcess(pod, "", (*process).works):
		w.failf("%s: reclaimed while a container runs: %s", pod.uid, what)
	case w.hasProcess(pod, "", (*process).alive):
		w.failf("%s: reclaimed while a sidecar runs: %s", pod.uid, what)
	// A sandbox's own call follows a fan-out, which may have begun before that kubelet did.
	case w.kubelet != nil && w.kubelet.direct && (!strings.HasSuffix(what, "Sandbox") || time.Since(w.kubelet.began) > 2*driver.FanOutWait):
		w.failf("%s: reclaimed while the kubelet bypasses the proxy: %s", pod.uid, what)
	}
}

func (w *world) unanswered(method, id string) {
	if p := w.processes[id]; p != nil && method == "StartContainer" {
		p.startInDoubt = true
	}
}

func (w *world) stopIssued(id string) {
	for _, p := range w.processesUnder(id) {
		p.stopIssued = p.stopIssued || !p.shown || p.id == id
	}
}

// collected is the kubelet's removal of a container. With no spec, or no proof that
// its exit was its own, nothing tells that from clearing a record on purpose.
func (w *world) collected(id string) {
	p := w.processes[id]
	if p == nil {
		return
	}
	w.tell("%s: the kubelet removes %s (%.6s)", p.pod.uid, p.name, id)
	if !p.pod.specShown.binds() || p.stopIssued || !p.shown {
		p.unprotected = true
	}
}

// shown checks a status that went through the proxy.
func (w *world) shown(s *runtimeapi.ContainerStatus) {
	p := w.processes[s.GetId()]
	switch {
	case p == nil || s.GetState() != exited:
	case !p.ran && !p.startInDoubt:
		w.failf("%s: %s never ran, and is shown as exited", p.pod.uid, p.name)
	case p.alive() && !p.pod.noCgroup:
		w.failf("%s: %s runs, and is shown as exited", p.pod.uid, p.name)
	case p.ended && s.GetExitCode() == p.exitCode:
		p.shown = true
	case p.shown || s.GetExitCode() != 255:
		w.failf("%s: %s ended with code %d, and is shown with %d", p.pod.uid, p.name, p.exitCode, s.GetExitCode())
	}
}
