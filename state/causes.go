package state

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// A drain, a failed liveness probe and a deadline all end in code 143. CRI says who stopped a container, and
// never why. The API server may say why the pod was ended, and the spec what else makes the kubelet stop
// a container. These rules only tell the operator: nothing else follows from them.

// Cause is why a pod ended. Programs compare the code, and people read the rest.
type Cause struct {
	// Code is one of those below, or the API server's own reason, such as Evicted or PreemptionByScheduler.
	Code   string `json:"code"`
	Detail string `json:"detail,omitempty"`
}

// CauseDeleted is a deletion of which the node knows no more.
const CauseDeleted = "Deleted"

const (
	causeExited, causeOOM, causeStartError            = "Exited", "OOMKilled", "StartError"
	causeStopped, causeProbe, causeHook, causeUnknown = "Stopped", "ProbeFailed", "HookFailed", "Unknown"
)

// kubeletClient is the kubelet as a [Call.Client].
const kubeletClient = "kubelet"

// goneWait is how long the kubelet may take from stopping a deleted pod until that is gone.
const goneWait = time.Minute

// observeEnd comes before the listing's phase is taken. A drain also evicts pods that have long since ended.
func (s *step) observeEnd(api *Listing) {
	if s.APIMessage = clip(api.Message); !s.APIPhase.Terminal() {
		s.Disruption = Cause{clip(api.Disruption.Code), clip(api.Disruption.Detail)}
	}
}

// Cause returns why the pod ended. It is zero while the pod runs, or has yet to.
func (p *Pod) Cause() Cause { return p.pod.endCause() }

func (p *pod) endCause() Cause {
	r := p.lastWord()
	if stopped := p.newest(func(o *Record) bool { return p.decides(o) && o.StoppedBy != "" }); r != nil && r.ExitCode == 0 && stopped != nil {
		r = stopped
	}
	switch {
	case p.APIReason != "":
		return Cause{p.APIReason, p.APIMessage}
	case r == nil && (p.running() || !p.gone() && !p.APIPhase.Terminal()):
		return Cause{}
	case r == nil:
		return cmp.Or(p.interruption(p.GoneAt), unknownCause("no container's end was seen"))
	case r.Reason == causeOOM:
		return Cause{causeOOM, "OOMKilled: container " + r.Name + " ran out of memory"}
	}
	// Unless it was stopped, or would have gone on, a pod that is being deleted has ended all the same.
	_, finished := p.specVerdict()
	interrupted := r.cause != ownExit || p.Spec != nil && !finished
	return cmp.Or(when(interrupted, p.interruption(time.Unix(0, r.FinishedAt))), p.runCause(r))
}

// interruption returns what has ended the pod from outside, if anything is known to. A pod that is
// deleted by force, or whose manifest is removed, is never Terminating: it is gone as it ends.
func (p *pod) interruption(ended time.Time) Cause {
	goneAsItEnded := p.gone() && !p.APIPhase.Terminal() && p.GoneAt.Sub(ended) < goneWait
	switch {
	case p.Disruption.Code != "" && (p.Terminating.BeforeEnd || goneAsItEnded || p.APIPhase.Terminal()):
		return Cause{p.Disruption.Code, strings.TrimSuffix(p.Disruption.Code+": "+p.Disruption.Detail, ": ")}
	case goneAsItEnded && p.static():
		return Cause{CauseDeleted, "its manifest was removed or changed"}
	case p.Terminating.BeforeEnd || goneAsItEnded && p.ListedIn != "":
		byJob := when(strings.HasPrefix(p.Owner, "Job/"), ", as its Job does at a deadline, at its backoff limit or when suspended")
		return Cause{CauseDeleted, "the pod was deleted" + byJob + "; the node is not told by whom"}
	}
	return Cause{}
}

// runCause is for a run that nothing is known to have ended with its whole pod.
func (p *pod) runCause(r *Record) Cause {
	switch code, reason, _ := r.Result(); {
	case r.StoppedBy != "" && r.StoppedBy != kubeletClient:
		return Cause{causeStopped, r.StoppedBy + " stopped container " + r.Name}
	case r.StoppedBy != "":
		return p.whyKubeletStopped(r)
	case reason == causeStartError || reason == neverStartedReason:
		return Cause{causeStartError, "container " + r.Name + " could not be started"}
	case reason == lostReason:
		return unknownCause("the runtime lost track of container " + r.Name + ", as at a reboot")
	case code == 137 || code == 143:
		return unknownCause("no stop of container " + r.Name + " came through the proxy, though its code is that of a signal")
	}
	return when(p.gone() || p.verdict().Phase.Terminal(), Cause{Code: causeExited})
}

// whyKubeletStopped rules out an eviction or a deadline only for a pod that the API server has listed.
func (p *pod) whyKubeletStopped(r *Record) Cause {
	stop := "the kubelet stopped container " + r.Name
	if p.ListedIn == "" || p.Spec == nil {
		return unknownCause(stop + when(!p.static(), ", and telling why takes the setting kubeconfig"))
	}
	switch probed, hooked := slices.Contains(p.Spec.Probed, r.Name), slices.Contains(p.Spec.PostStart, r.Name); {
	case probed && hooked:
		return unknownCause(stop + ", perhaps for a failed probe or postStart hook")
	case probed:
		return Cause{causeProbe, stop + ", most likely because its liveness or startup probe failed"}
	case hooked:
		return Cause{causeHook, stop + ", most likely because its postStart hook failed"}
	}
	return unknownCause(stop)
}

func unknownCause(known string) Cause { return Cause{causeUnknown, "the cause is not known: " + known} }
