package state

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"
)

// The kubelet turns to a pod's deletion only when its sync of that pod has ended. So it waits for a pull or
// a postStart hook, however long, and then starts all that it had meant to. These rules end that sync.
// The pod then fares as if it had been deleted just before the start that is skipped.

const (
	// pullTime bounds a pull that goes on without the kubelet, and maxPulls their number.
	pullTime = 30 * time.Minute
	maxPulls = 5
	// PullPace is how long a skipped pull takes. By default a kubelet fails all pulls beyond five a
	// second, so a queue of deleted pods' pulls must not empty faster, or it would fail a live pod's.
	PullPace = 200 * time.Millisecond
	// deletionLag is how long a kubelet may take to hear of a deletion. If it still starts things, etcd may have been restored.
	deletionLag = time.Minute
)

// LongCall is a pull or a hook of the kubelet's, for which that has no timeout.
type LongCall struct {
	UID    string `json:"uid"`
	Caller Caller `json:"caller"`
	// Image is set for a pull, and otherwise the HookCommand.
	Image string `json:"image,omitempty"`
	HookCommand
	// Recorded means that the pull has credentials, and that the kubelet notes whose they were if it succeeds.
	// TokenProvider means that one of the kubelet's credential providers may go by the pod's service account.
	Recorded      bool `json:"recorded,omitempty"`
	TokenProvider bool `json:"tokenProvider,omitempty"`
}

// HookCommand is what a hook runs, and where.
type HookCommand struct {
	Container string `json:"container,omitempty"`
	Command   Digest `json:"command,omitempty"`
}

// Digest stands for a command, which may hold a secret.
type Digest string

// DigestOf returns a command's.
func DigestOf(command []string) Digest {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", command))
	return Digest(fmt.Sprintf("%x", sum[:8]))
}

func (c LongCall) String() string {
	if c.Image != "" {
		return "the pull of " + c.Image
	}
	return "the postStart hook of container " + c.Container
}

// GoesOn reports whether the runtime is left to finish the call once the kubelet has been answered, beside other pulls, of which
// one may be of the same image. A replacement pod will want the image. A hook would be killed, and so is left to end with its container.
func (c LongCall) GoesOn(pulls int, sameImage bool) bool {
	return c.Image == "" || pulls < maxPulls && !sameImage
}

// TimeLimit is how long it then goes on, or zero for no limit.
func (c LongCall) TimeLimit() time.Duration { return when(c.Image != "", pullTime) }

// HasLostItsKubelet reports whether a call that goes on is to end. An operator restarts the kubelet to be rid of a hung pull.
func (c LongCall) HasLostItsKubelet(node Observation) bool {
	return node.Kubelet.State != KubeletUnknown && node.Kubelet.Process != c.Caller
}

// beingDeleted holds also once the API server has dropped the pod, as it does at once in a forced deletion.
func (p *pod) beingDeleted() bool {
	return !p.Terminating.Since.IsZero() && !p.Ignore && p.Spec != nil && p.node.NodeUID != "" && p.node.NodeUID == p.ListedIn
}

// passesForSuccess reports whether the kubelet may have stopped this run to restart it, and it may have exited with code 0.
func (p *pod) passesForSuccess(r *Record) bool {
	return p.Spec.Policy != Always && r.isRun() && p.isMain(r) && r.cause != ownExit && r.ExitCode == 0
}

// worksBeside reports whether a main or init container of another name runs.
func (p *pod) worksBeside(name string) bool {
	return p.has(func(r *Record) bool { return r.MayRun() && r.Name != name && (p.isMain(r) || p.isInit(r)) })
}

// needs reports whether a deleted pod may yet need this container to start: it is for debugging, or it is a sidecar
// of work that goes on. Any container that is restarted beside another may be a sidecar of the older kind.
func (p *pod) needs(name string) bool {
	switch workGoesOn := p.worksBeside(name) || p.has(p.passesForSuccess); {
	case slices.Contains(p.Spec.Sidecars, name):
		return workGoesOn
	case slices.Contains(p.Spec.Main, name) || slices.Contains(p.Spec.Init, name):
		return workGoesOn && p.latest(name) != nil
	}
	return true
}

// isDue reports whether the kubelet may be about to start a container that the pod needs.
func (p *pod) isDue(name string) bool {
	r := p.latest(name)
	return p.needs(name) && p.finished(name) == nil && (r == nil || !r.runs() || r.Exit != nil || r.cause != ownExit)
}

// holdsBack reports whether such a start comes after this container's postStart hook, and so may rely on it.
func (p *pod) holdsBack(name string) bool {
	order := slices.Concat(p.Spec.Sidecars, p.Spec.Main)
	return slices.ContainsFunc(order[slices.Index(order, name)+1:], p.isDue)
}

// needsImage is for a pull, which names no container. An image that none has is a volume's, or has been edited out.
func (p *pod) needsImage(image string) bool {
	var known, needed, anyNeeded bool
	for name, its := range p.Spec.Images {
		due, same := p.isDue(name), image == its || image == its+":latest"
		known, needed, anyNeeded = known || same, needed || same && due, anyNeeded || due
	}
	return p.Spec.Images == nil || needed || !known && anyNeeded
}

// InVain is a call for which the kubelet should wait no longer, if [Pod.IsInVain] says so. Sent means that the runtime has it.
type InVain struct {
	LongCall
	Sent bool
}

// IsInVain reports whether the call is in vain.
func (p *Pod) IsInVain(c InVain, now time.Time) bool {
	switch pod := &p.pod; {
	case !pod.beingDeleted():
		return false
	case c.Image == "":
		return c.Sent && slices.Contains(pod.Spec.PostStartCommands, c.HookCommand) && pod.Terminating.isOverdue(now) && !pod.holdsBack(c.Container)
	// The kubelet would take an image that came after its error for a preloaded one, which any pod may use.
	case c.Sent && c.Recorded && (c.TokenProvider || pod.Spec.PullSecrets):
		return false
	default:
		return !pod.needsImage(c.Image)
	}
}

func (in InVain) apply(s *step) {
	if !in.Sent {
		s.giveUp(EventSkipped, in.String())
		return
	}
	s.giveUp(EventWaitEnded, in.String())
	// After a failed hook the kubelet stops that one container, before any other, with the grace period of the spec.
	// Where the deletion has another, or other work runs, only a success lets the kubelet stop the pod as it should.
	s.effects.Excused = in.Image == "" && s.Spec != nil && (s.Spec.Grace != s.Terminating.grace() || s.worksBeside(in.Container))
}

// skips reports whether it has refused the call.
func (s *step) skips(c Call) bool {
	if c.Caller == Other || !s.beingDeleted() {
		return false
	}
	switch r := s.record(c.Target); {
	case c.Verb == RunSandbox && c.Pod.Origin == FromAPI && !c.Pod.Ignore && !s.has(s.passesForSuccess):
		s.giveUp(EventSkipped, "a new sandbox")
	case c.Verb == CreateContainer && !s.needs(c.Name):
		s.giveUp(EventSkipped, "container "+c.Name)
	// In observe mode that was noted when the container was created.
	case c.Verb == StartContainer && r != nil && !s.needs(r.Name) && !s.policy.Observe:
		s.giveUp(EventSkipped, "container "+r.Name)
	}
	return s.effects.Refusal != nil
}

func (s *step) giveUp(kind EventKind, what string) {
	why := ": the pod is deleted" + when(s.Terminating.isOverdue(s.now), ", and past its deadline")
	if s.policy.Observe {
		s.note(kind, what+" (forwarded, in observe mode)"+why)
		return
	}
	s.note(kind, what+why)
	s.effects.Refusal = &Refusal{Message: "cri-ledger gave up " + what + why, ByAPI: s.now.Sub(s.Terminating.Seen) > deletionLag}
}
