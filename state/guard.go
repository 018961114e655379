package state

import (
	"fmt"
	"slices"
)

// valveAsks is how often a kubelet must ask again, after it was shown the
// evidence, to be let through.
const valveAsks = 3

// Call is who asks to run something, and how the proxy may answer.
type Call struct {
	Caller Caller
	// Observe has a refusal noted and the call forwarded all the same.
	Observe bool
}

// SandboxRequest is what the guard needs of a RunPodSandbox request.
type SandboxRequest struct {
	Identity
	Attempt uint32
	Cgroup  string
}

// Refusal is the guard's no.
type Refusal struct {
	// Message names the pod, the reason and the way out.
	Message string
	// ByAPI asks for a fresh read from the API server, on whose word it rests.
	ByAPI bool
}

// Valve counts a kubelet's requests for one thing that it was refused. Each
// container has its own, as one sync asks for them all in a row.
type Valve struct {
	// Container is empty for a sandbox.
	Container string `json:"container,omitempty"`
	// Placed tells whether the caller was known as the kubelet. One that the
	// proxy cannot place must not be refused for ever either.
	Placed bool `json:"placed,omitempty"`
	Shown  bool `json:"shown,omitempty"`
	Asks   int  `json:"asks,omitempty"`
}

// RunSandbox guards RunPodSandbox. Unless it refuses, SandboxRan must follow.
func (p *Pod) RunSandbox(c Call, req SandboxRequest) *Refusal {
	if p.Owned() {
		p.needed("the kubelet asks for a sandbox")
	}
	if c.Caller != Other && req.Seen != "" {
		if p.Static() && p.SeenBy == c.Caller && p.Seen != req.Seen {
			p.newLife("the kubelet has seen its manifest anew")
		}
		p.Seen, p.SeenBy = req.Seen, c.Caller
	}
	newest := p.newestSandbox()
	above := newest == nil || req.Attempt > newest.Attempt

	why := p.whyTerminal()
	if why == "" && p.ran() && (!above || p.hiddenByKubeletFrom(c.Caller)) {
		why = fmt.Sprintf("it has run before, which a request for attempt %d does not take into account", req.Attempt)
	}
	if why != "" && !req.Ignore {
		if r := p.refuse(c, "", why, c.Caller != Other || req.Origin != ""); r != nil {
			return r
		}
	}

	p.comeBack("a sandbox is asked for")
	p.identify(req.Identity)
	if req.Cgroup != "" {
		p.Cgroup = req.Cgroup
	}
	p.clear(c.Caller)
	if !above {
		p.drop(isLost)
	}
	p.Valves, p.Forgotten = nil, false
	p.starting++
	p.note("sandbox", fmt.Sprintf("attempt %d asked for", req.Attempt))
	return nil
}

// SandboxRan takes in that a RunPodSandbox has returned, whatever its result.
func (p *Pod) SandboxRan() { p.starting = max(0, p.starting-1) }

// CreateContainer guards the call of that name.
func (p *Pod) CreateContainer(c Call, sandboxID, name string) *Refusal {
	if p.Owned() && p.Gone() {
		p.ListedIn, p.Dir = "", Dir{}
		p.stay("the kubelet asks for a container")
	}
	return p.guardContainer(c, sandboxID, name)
}

// StartContainer guards the call of that name. Unless it refuses, the ledger
// must be on disk before the call is forwarded, and Done must follow.
func (p *Pod) StartContainer(c Call, id string) *Refusal {
	r := p.Record(id)
	if r == nil {
		return nil
	}
	// In observe mode the refusal was noted when the container was created.
	if !c.Observe {
		if refusal := p.guardContainer(c, r.SandboxID, r.Name); refusal != nil {
			return refusal
		}
	}
	r.calls++
	if r.State == Created && !r.Lost {
		r.Intent, r.Starting = true, true
		p.note("started", r.String())
	}
	p.clear(c.Caller)
	return nil
}

func (p *Pod) guardContainer(c Call, sandboxID, name string) *Refusal {
	if p.Ignore {
		return nil
	}
	why := p.whyTerminal()
	if r := p.finished(name); why == "" && r != nil && r.Status != nil {
		why = fmt.Sprintf("%s, and restart policy %s forbids another run", ending(r), p.Spec.Policy)
	}
	if why != "" {
		return p.refuse(c, name, why, c.Caller != Other || p.Origin != "")
	}
	if s := p.Record(sandboxID); s != nil && s.calls > 0 {
		return p.refusal(c, name, "its sandbox is being stopped")
	}
	return nil
}

func (p *Pod) whyTerminal() string {
	v := p.Verdict()
	if !v.Phase.Terminal() {
		return ""
	}
	return fmt.Sprintf("it is %s by %s: %s", v.Phase, v.Source, v.Reason)
}

// hiddenByKubeletFrom reports whether there is evidence that the caller
// neither can list nor removed. A kubelet always does one or the other.
func (p *Pod) hiddenByKubeletFrom(c Caller) bool {
	return c == Other && p.Has(func(r *Record) bool { return r.evidence && r.Lost && r.HiddenFrom != Other })
}

// refuse shows the evidence and says no, unless the valve opens.
func (p *Pod) refuse(c Call, container, why string, kubelet bool) *Refusal {
	firm := p.APIPhase.Terminal() || p.Sealed || p.ranOnce()
	if kubelet && !firm && !c.Observe && p.insists(c.Caller, container) {
		p.Valves, p.Overruled = nil, true
		p.note(EventLetThrough, fmt.Sprintf("%s: the kubelet saw the evidence and asked %d more times, though %s",
			subject(container), valveAsks, why))
		return nil
	}
	for r := range p.All {
		r.HiddenFrom = Other
	}
	return p.refusal(c, container, why)
}

func (p *Pod) refusal(c Call, container, why string) *Refusal {
	p.Refusals++
	if c.Observe {
		p.note(EventRefused, fmt.Sprintf("%s (forwarded, in observe mode): %s", subject(container), why))
		return nil
	}
	p.note(EventRefused, subject(container)+": "+why)
	return &Refusal{
		Message: fmt.Sprintf("cri-ledger refused %s of pod %s: %s; to let it run again: cri-ledger forget %s",
			subject(container), p, why, p.UID),
		ByAPI: p.APIPhase.Terminal(),
	}
}

func subject(container string) string {
	if container == "" {
		return "a new sandbox"
	}
	return "container " + container
}

// insists counts a request, and reports whether it opens the valve.
func (p *Pod) insists(c Caller, container string) bool {
	i := slices.IndexFunc(p.Valves, func(v Valve) bool { return v.Container == container })
	if i < 0 {
		kept := p.Valves[max(0, len(p.Valves)-maxValves+1):]
		p.Valves = append(slices.Clip(kept), Valve{Container: container, Placed: c != Other})
		return false
	}
	v := &p.Valves[i]
	if v.Shown {
		v.Asks++
	}
	return v.Asks >= valveAsks
}

func (v Valve) awaits(c Caller) bool { return !v.Shown && v.Placed == (c != Other) }

// AwaitsList reports whether the caller has been refused and has not listed since.
func (p *Pod) AwaitsList(c Caller) bool {
	return slices.ContainsFunc(p.Valves, func(v Valve) bool { return v.awaits(c) })
}

// Listed takes in that the caller got a list with the pod's tombstones in it.
func (p *Pod) Listed(c Caller) {
	for i, v := range p.Valves {
		p.Valves[i].Shown = v.Shown || v.awaits(c)
	}
}
