package state

import (
	"cmp"
	"fmt"
	"slices"
)

// Phase is where a pod stands.
type Phase string

// PodStopped means that nothing runs but something may again. PodSucceeded and
// PodFailed are terminal.
const (
	PodPending   Phase = "Pending"
	PodRunning   Phase = "Running"
	PodStopped   Phase = "Stopped"
	PodSucceeded Phase = "Succeeded"
	PodFailed    Phase = "Failed"
)

// Terminal reports whether a pod in this phase never runs again.
func (p Phase) Terminal() bool { return p == PodSucceeded || p == PodFailed }

// Verdict is a phase, with the reason for it and who says so.
type Verdict struct {
	Phase Phase
	// Code is the reason for programs: one of those below, or the API server's own.
	Code, Reason, Source string
}

const (
	codeNotStarted, codeRunning, codeStopped = "NotStarted", "ContainerRunning", "ContainersStopped"
	codeCompleted, codeError, codeLost       = "Completed", "ContainerFailed", "ContainerLost"
)

func completed(source string) Verdict {
	return Verdict{PodSucceeded, codeCompleted, "every container exited with code 0", source}
}

// failedBy returns the verdict on a pod whose container r has not succeeded.
func failedBy(r *Record, source string) Verdict {
	code := cmp.Or(when(r.lostWhileRunning(), codeLost), when(r.MayRun(), codeRunning), when(r.Reason == neverStartedReason, codeNotStarted), codeError)
	return Verdict{PodFailed, code, ending(r), source}
}

// Any source but the runtime can make a pod terminal.
const (
	byRuntime = "runtime"
	byAPI     = "api-server"
	bySpec    = "spec"
	byRunOnce = "run-once"
	bySeal    = "seal"
)

// verdict works out the pod's phase. Nothing of it is stored, so it follows
// every change of the spec or the records.
func (p *pod) verdict() Verdict {
	if p.APIPhase.Terminal() {
		own := p.whyEnded()
		return Verdict{p.APIPhase, cmp.Or(p.APIReason, own.Code, "Unknown"), cmp.Or(p.APIReason, own.Reason, "the API server says so"), byAPI}
	}
	if v, terminal := p.specVerdict(); terminal {
		return v
	}
	switch r := p.newest(func(r *Record) bool { return r.MayRun() && r.isCurrent() }); {
	case p.ranOnce():
		return p.exitVerdict(byRunOnce)
	case p.Sealed:
		return p.exitVerdict(bySeal)
	case r != nil && r.Lost():
		return Verdict{PodRunning, codeLost, ending(r), byRuntime}
	case r != nil:
		return Verdict{PodRunning, codeRunning, "a container runs", byRuntime}
	case p.has(func(r *Record) bool { return r.started() && r.isCurrent() }):
		return Verdict{PodStopped, codeStopped, "no container runs", byRuntime}
	}
	return Verdict{PodPending, codeNotStarted, "no container has started", byRuntime}
}

// whyEnded gives the ledger's own account of the API server's phase, if it has one that agrees.
func (p *pod) whyEnded() Verdict {
	if v, _ := p.specVerdict(); v.Phase == p.APIPhase {
		return v
	}
	switch r := p.lastWord(); {
	case r == nil || r.State != Exited || (r.ExitCode == 0) != (p.APIPhase == PodSucceeded):
		return Verdict{}
	case r.ExitCode == 0:
		return completed(byAPI)
	default:
		return failedBy(r, byAPI)
	}
}

// decides reports whether r is a run that has a say in how the pod ends. Sidecars and ephemeral containers have none.
func (p *pod) decides(r *Record) bool {
	return r.isRun() && (p.Spec == nil || p.isMain(r) || p.isInit(r))
}

// lastWord returns the first container that failed, or else one that succeeded. It is nil
// until all that started have ended.
func (p *pod) lastWord() (last *Record) {
	var lastCode int32
	for r := range p.all {
		if !p.decides(r) {
			continue
		}
		code, _, ended := r.Result()
		if !ended {
			return nil
		}
		if lastCode == 0 {
			last, lastCode = r, code
		}
	}
	return last
}

// decidingSpec returns the spec if it may decide anything.
func (p *pod) decidingSpec() *Spec {
	if p.Spec == nil || p.Spec.OwnRules || p.Overruled || p.Ignore {
		return nil
	}
	return p.Spec
}

// endedByItself reports whether a container's result is its own, and gives its
// exit code. The kubelet stops a container in order to restart it, under any
// policy. And a start that the runtime fails may yet turn out to have been none.
func (r *Record) endedByItself() (exitCode int32, ok bool) {
	exitCode, _, ended := r.Result()
	return exitCode, ended && r.cause == ownExit && r.start != startFailed
}

func (r *Record) failed() bool {
	exitCode, ok := r.endedByItself()
	return ok && exitCode != 0 && r.State == Exited
}

// finished returns the record of a main container that has ended and that the
// spec forbids to run again, or nil.
func (p *pod) finished(name string) *Record {
	spec := p.decidingSpec()
	if spec == nil || spec.Policy == Always || !slices.Contains(spec.Main, name) {
		return nil
	}
	r := p.latest(name)
	if r == nil {
		return nil
	}
	if code, ok := r.endedByItself(); ok && (spec.Policy == Never || spec.Policy == OnFailure && code == 0) {
		return r
	}
	return nil
}

// specVerdict applies the kubelet's rules for a terminal phase.
func (p *pod) specVerdict() (v Verdict, terminal bool) {
	spec := p.decidingSpec()
	if spec == nil || len(spec.Main) == 0 {
		return Verdict{}, false
	}
	for _, name := range spec.Init {
		if r := p.latest(name); spec.Policy == Never && r != nil && r.failed() {
			return Verdict{PodFailed, failedBy(r, bySpec).Code, "init " + ending(r), bySpec}, true
		}
	}
	v = completed(bySpec)
	for _, name := range slices.Backward(spec.Main) {
		r := p.finished(name)
		if r == nil {
			return Verdict{}, false
		}
		if code, _, _ := r.Result(); code != 0 {
			v = failedBy(r, bySpec)
		}
	}
	return v, true
}

// ranOnce reports whether the annotation run-once makes the pod terminal.
func (p *pod) ranOnce() bool {
	return p.RunOnce && p.has((*Record).isRun) && !p.has((*Record).isReady) && !p.running()
}

// exitVerdict tells success from failure for a pod that is terminal by decree.
func (p *pod) exitVerdict(source string) Verdict {
	if !p.has(p.decides) {
		return Verdict{PodFailed, codeNotStarted, "no container had started", source}
	}
	if bad := p.newest(func(r *Record) bool { return p.decides(r) && (r.State != Exited || r.ExitCode != 0) }); bad != nil {
		return failedBy(bad, source)
	}
	return completed(source)
}

func ending(r *Record) string {
	switch {
	case r.isMissing():
		return fmt.Sprintf("the runtime has lost container %s, which may still run", r.Name)
	case r.Reason == neverStartedReason:
		return fmt.Sprintf("container %s was never started", r.Name)
	case r.lostWhileRunning():
		return fmt.Sprintf("container %s was lost while it ran", r.Name)
	case r.MayRun():
		return fmt.Sprintf("container %s still runs", r.Name)
	}
	return fmt.Sprintf("container %s exited with code %d", r.Name, r.ExitCode)
}

// active is the one definition of a pod that nothing may be taken from: it has
// a container that may run, or there is no proof that it is terminal or gone.
// Seal and run-once are no such proof for a kubelet's pod, since the kubelet
// does not know of them and still counts on its volumes.
func (p *pod) active() bool {
	switch {
	case p.starting() || p.running():
		return true
	case p.gone() || p.APIPhase.Terminal():
		return false
	case p.owned():
		_, terminal := p.specVerdict()
		return !terminal
	}
	return !p.Sealed && !p.ranOnce()
}
