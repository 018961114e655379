package state

import (
	"cmp"
	"slices"
)

// Hold is something that a pod has not given back, and why. Programs compare the code, and people read the rest.
type Hold struct {
	Code HoldCode `json:"code"`
	// Subject is empty if the hold is on all that the pod has.
	Subject string `json:"subject,omitempty"`
	Detail  string `json:"detail"`
	// Stuck means that it will not end until someone acts.
	Stuck bool `json:"stuck,omitempty"`
}

// HoldCode is stored, and is part of the admin API.
type HoldCode string

// The reference page explains each.
const (
	ContainerRunning   HoldCode = "ContainerRunning"
	SidecarRunning     HoldCode = "SidecarRunning"
	ContainerLost      HoldCode = "ContainerLost"
	RootfsBusy         HoldCode = "RootfsBusy"
	ShimHung           HoldCode = "ShimHung"
	PodActive          HoldCode = "PodActive"
	KubeletBypass      HoldCode = "KubeletBypass"
	GracePeriod        HoldCode = "GracePeriod"
	ObserveMode        HoldCode = "ObserveMode"
	VolumesKept        HoldCode = "VolumesKept"
	StaticPod          HoldCode = "StaticPod"
	InUse              HoldCode = "InUse"
	InProgress         HoldCode = "InProgress"
	StepFailed         HoldCode = "StepFailed"
	Unsafe             HoldCode = "Unsafe"
	KubeletMustUnmount HoldCode = "KubeletMustUnmount"
	LeftToKubelet      HoldCode = "LeftToKubelet"
)

var (
	noHold       Hold
	graceHold    = because(GracePeriod, "the kubelet gets first go, for --reclaim-grace")
	observeHold  = because(ObserveMode, "observe mode")
	bypassedHold = because(KubeletBypass, "a kubelet may be running that does not call the proxy")
)

func because(code HoldCode, detail string) Hold {
	return Hold{Code: code, Detail: detail, Stuck: slices.Contains([]HoldCode{StepFailed, Unsafe, KubeletMustUnmount, RootfsBusy, ShimHung}, code)}
}

func (h Hold) on(subject string) Hold {
	h.Subject = subject
	return h
}

func (h Hold) String() string {
	if h.Code == "" { // it was stored as one text
		return h.Detail
	}
	return cmp.Or(h.Subject, "everything") + ": " + h.Detail
}

// holds returns what the pod is known to hold, by the last try.
func (p *pod) holds() []Hold {
	holds, connected := slices.Clone(p.leaked), p.node.Kubelet.State == KubeletConnected
	for r := range p.all {
		if h := r.exitHold(); h != noHold {
			holds = append(holds, h)
		}
	}
	switch {
	case len(holds) > len(p.leaked) && !p.has(func(r *Record) bool { return r.MayRun() && r.Exit == nil }):
		return holds // nothing else runs
	case p.active():
		h := p.whyUntouchable()
		h.Stuck = p.running() && (!connected || h.Code == ContainerLost) && (p.gone() || p.APIPhase.Terminal() || p.lastSidecar() != nil)
		return append(holds, h)
	case !p.Progress.Reclaimed && len(p.Progress.Holds) == 0 && len(p.Progress.Done) == 0:
		return append(holds, graceHold)
	}
	holds = append(holds, p.Progress.Holds...)
	left := because(LeftToKubelet, "left to the kubelet")
	if connected && p.gone() && p.Progress.Reclaimed {
		left.Detail, left.Stuck = "the kubelet has not removed it, and so keeps the pod's directory", true
	}
	for _, name := range p.Progress.Left {
		holds = append(holds, left.on(name))
	}
	return holds
}

// whyUntouchable returns the hold on all that the pod has, or noHold.
func (p *pod) whyUntouchable() Hold {
	switch r := p.newest((*Record).isMissing); {
	case r != nil:
		return because(ContainerLost, ending(r))
	case p.running():
		if sidecar := p.lastSidecar(); sidecar != nil {
			return because(SidecarRunning, "sidecar "+sidecar.Name+" still runs, and only the kubelet stops it")
		}
		return because(ContainerRunning, "a container runs")
	case p.active():
		return because(PodActive, "there is no proof that the pod is over")
	}
	return when(p.bypassing(), bypassedHold)
}

// lastSidecar returns a sidecar that runs on in a finished pod, if nothing else runs.
func (p *pod) lastSidecar() *Record {
	if _, finished := p.specVerdict(); !finished || p.has(func(r *Record) bool { return r.MayRun() && !p.isSidecar(r) }) {
		return nil
	}
	return p.newest((*Record).MayRun)
}
