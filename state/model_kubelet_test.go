package state

import (
	"fmt"
	"slices"
)

// world is one pod on a node, with a kubelet that decides as the real one
// does, from nothing but the spec and what it can list.
type world struct {
	*sim

	spec Spec
	// told is the spec that the pod source gives, which may be wrong.
	told    Spec
	process int
	// ended means that this kubelet process has found the pod terminal.
	ended bool
	// absent means that the static pod's manifest is away.
	absent bool

	// What really happened in this life, for the checks.
	ran       map[string]bool
	succeeded map[string]bool
	// promised names the containers that must never start again.
	promised  map[string]bool
	collected bool

	transcript []string
	failure    string
}

func (w *world) kubelet() Caller { return Caller(fmt.Sprint("kubelet", w.process)) }

func (w *world) failf(format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf(format, args...)
	}
}

// view is a list as the kubelet reads it.
type view struct {
	all     []Record
	sandbox *Record
	latest  map[string]*Record
}

func (w *world) look() view {
	v := view{all: w.list(w.kubelet()), latest: map[string]*Record{}}
	w.transcript = append(w.transcript, describe(v.all))
	for i := range v.all {
		if r := &v.all[i]; r.Kind == Sandbox {
			v.sandbox = r
		} else {
			v.latest[r.Name] = r
		}
	}
	return v
}

func (w *world) restarts(r *Record) bool {
	return r == nil || r.State == Exited && (w.spec.Policy == Always || w.spec.Policy == OnFailure && r.ExitCode != 0)
}

func (w *world) terminal(v view) bool {
	for _, name := range w.spec.Init {
		if r := v.latest[name]; r != nil && r.State == Exited && r.ExitCode != 0 && w.spec.Policy == Never {
			return true
		}
	}
	return !slices.ContainsFunc(w.spec.Main, func(name string) bool { return w.restarts(v.latest[name]) || v.latest[name].State != Exited })
}

// sync is one turn of the kubelet's pod worker.
func (w *world) sync() {
	if w.absent {
		return
	}
	v := w.look()
	if w.ended = w.ended || w.terminal(v); w.ended {
		w.kill(v)
		return
	}
	if v.sandbox == nil || v.sandbox.State != Live {
		if !w.newSandbox(v) {
			return
		}
		v = w.look()
	}
	initialized := slices.ContainsFunc(v.all, func(r Record) bool { return r.SandboxID == v.sandbox.ID && slices.Contains(w.spec.Main, r.Name) })
	for _, name := range w.spec.Init {
		r := v.latest[name]
		if initialized || r != nil && r.State == Exited && r.ExitCode == 0 {
			continue
		}
		if r == nil || r.State == Exited {
			w.launch(v.sandbox.ID, name)
		}
		return
	}
	for _, name := range w.spec.Main {
		if w.restarts(v.latest[name]) {
			w.launch(v.sandbox.ID, name)
		}
	}
}

func (w *world) kill(v view) {
	for _, r := range v.all {
		if r.Kind == Sandbox {
			w.stop(w.kubelet(), r.ID, 137)
		}
	}
}

func (w *world) newSandbox(v view) bool {
	w.kill(v)
	attempt := uint32(0)
	if v.sandbox != nil {
		attempt = v.sandbox.Attempt + 1
	}
	if w.spec.Policy == Never && attempt > 0 && len(v.latest) > 0 {
		return false
	}
	for _, r := range v.all {
		if slices.Contains(w.spec.Init, r.Name) {
			w.remove(w.kubelet(), r.ID)
		}
	}
	_, refusal := w.run(w.kubelet(), attempt)
	w.answered("sandbox", refusal)
	return refusal == nil
}

func (w *world) launch(sandbox, name string) {
	inactive := !w.pod.Active()
	_, refusal := w.start(w.kubelet(), sandbox, name)
	if w.answered(name, refusal); refusal != nil {
		return
	}
	if w.promised[name] {
		w.failf("finished container %s ran again", name)
	}
	if inactive && w.told.Policy == w.spec.Policy {
		w.failf("container %s started in a pod that could have been reclaimed", name)
	}
	w.ran[name], w.succeeded[name] = true, false
}

func (w *world) answered(what string, refusal *Refusal) {
	w.transcript = append(w.transcript, fmt.Sprint(what, " refused: ", refusal != nil))
	if refusal != nil && !w.collected && w.told.Policy == w.spec.Policy {
		w.failf("a kubelet that had forgotten nothing was refused: %s", refusal.Message)
	}
}
