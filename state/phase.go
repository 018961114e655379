package state

import (
	"cmp"
	"fmt"
	"slices"
)

// Source is who says that a pod is in its phase.
type Source string

// Any source but SourceRuntime can make a pod terminal.
const (
	SourceRuntime Source = "runtime"
	SourceAPI     Source = "api-server"
	SourceSpec    Source = "spec"
	SourceRunOnce Source = "run-once"
	SourceSeal    Source = "seal"
)

// Verdict is a phase with the reason and the source for it.
type Verdict struct {
	Phase  Phase
	Reason string
	Source Source
}

// Verdict works out the pod's phase. Nothing of it is stored, so it follows
// every change of the spec or the records.
func (p *Pod) Verdict() Verdict {
	if p.APIPhase.Terminal() {
		return Verdict{p.APIPhase, cmp.Or(p.APIReason, "the API server says so"), SourceAPI}
	}
	if v, ok := p.bySpec(); ok {
		return v
	}
	switch {
	case p.ranOnce():
		return p.byExits(SourceRunOnce)
	case p.Sealed:
		return p.byExits(SourceSeal)
	case p.Has(func(r *Record) bool { return r.Runs() && !r.Past }):
		return Verdict{Running, "a container runs", SourceRuntime}
	case p.Has(func(r *Record) bool { return r.started() && !r.Past }):
		return Verdict{Stopped, "no container runs", SourceRuntime}
	}
	return Verdict{Pending, "no container has started", SourceRuntime}
}

// spec returns the spec if it may decide anything.
func (p *Pod) spec() *Spec {
	if p.Spec == nil || p.Spec.OwnRules || p.Overruled || p.Ignore {
		return nil
	}
	return p.Spec
}

// failed reports whether a container came to a bad end of its own.
func failed(r *Record) bool { return r.State == Exited && !r.Stopped && r.ExitCode != 0 }

// finished returns the record of a main container that has ended and that the
// spec forbids to run again, or nil. An exit after a stop call does not count:
// the kubelet stops a container in order to restart it, under any policy.
func (p *Pod) finished(name string) *Record {
	spec := p.spec()
	if spec == nil || !slices.Contains(spec.Main, name) {
		return nil
	}
	r := p.latest(name)
	if r == nil || r.Stopped {
		return nil
	}
	if code, _, ended := r.Outcome(); ended && (spec.Policy == Never || spec.Policy == OnFailure && code == 0) {
		return r
	}
	return nil
}

// bySpec applies the kubelet's rules for a terminal phase.
func (p *Pod) bySpec() (Verdict, bool) {
	spec := p.spec()
	if spec == nil || len(spec.Main) == 0 {
		return Verdict{}, false
	}
	for _, name := range spec.Init {
		if r := p.latest(name); spec.Policy == Never && r != nil && failed(r) {
			return Verdict{Failed, "init " + ending(r), SourceSpec}, true
		}
	}
	v := Verdict{Succeeded, "every container exited with code 0", SourceSpec}
	for _, name := range slices.Backward(spec.Main) {
		r := p.finished(name)
		if r == nil {
			return Verdict{}, false
		}
		if code, _, _ := r.Outcome(); code != 0 {
			v = Verdict{Failed, ending(r), SourceSpec}
		}
	}
	return v, true
}

// ranOnce reports whether the annotation run-once makes the pod terminal.
func (p *Pod) ranOnce() bool {
	return p.RunOnce && p.Has(isRun) && !p.Has(isReady) && !p.Runs()
}

// byExits tells success from failure for a pod that is terminal by decree.
func (p *Pod) byExits(source Source) Verdict {
	if !p.Has(isRun) {
		return Verdict{Failed, "no container had started", source}
	}
	if bad := p.newest(func(r *Record) bool { return isRun(r) && (r.State != Exited || r.ExitCode != 0) }); bad != nil {
		return Verdict{Failed, ending(bad), source}
	}
	return Verdict{Succeeded, "every container exited with code 0", source}
}

func ending(r *Record) string {
	switch {
	case r.Cut():
		return fmt.Sprintf("container %s was lost while it ran", r.Name)
	case r.Runs():
		return fmt.Sprintf("container %s still runs", r.Name)
	}
	return fmt.Sprintf("container %s exited with code %d", r.Name, r.ExitCode)
}
