package main

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// A call is one that the kubelet makes in a pod's life.
type call struct {
	name, method string
	// container is the role of the one that the call is about, or nothing for the sandbox.
	container string
	// script names the part of the pod's scripts that the call waits for, and step that of the runtime's work.
	// With neither, the tap keeps the reply back, which looks the same to its client.
	script string
	step   node.Step
}

var (
	pull    = call{name: "pull", method: "PullImage"}
	removal = call{name: "removal", method: "RemoveContainer", container: sidecar}
)

// calls is in the order of a pod's life.
var calls = []call{
	{name: "sandbox start", method: "RunPodSandbox", step: node.Network},
	pull,
	{name: "create", method: "CreateContainer", container: initial},
	{name: "start", method: "StartContainer", container: initial, step: node.RuncCreate},
	{name: "start before a hook", method: "StartContainer", container: database, step: node.RuncStart},
	{name: "postStart hook", method: "ExecSync", container: database, script: postStart},
	{name: "exec probe", method: "ExecSync", container: hung, script: probe},
	{name: "liveness stop", method: "StopContainer", container: hung, script: hungStop},
	removal,
	{name: "preStop hook", method: "ExecSync", container: database, script: preStop},
	{name: "stop", method: "StopContainer", container: database, script: databaseStop},
	{name: "sandbox stop", method: "StopPodSandbox"},
}

type moment string

const (
	unsent  moment = "before it is sent"
	working moment = "while the runtime works"
	replied moment = "when the reply has come"
)

var moments = []moment{unsent, working, replied}

// A point holds one call of one pod at a moment, until it is released.
type point struct {
	call   call
	moment moment
	pod    string
	// inRuntime is nil unless the runtime itself is held.
	inRuntime *gate

	// waiting counts the calls that the tap has at this point.
	waiting  atomic.Int32
	released chan struct{}
}

type gate struct {
	reached func() bool
	open    func()
}

func newPoint(n *node.Node, registry *node.SlowRegistry, pod string, c call, m moment) *point {
	p := &point{call: c, moment: m, pod: pod, released: make(chan struct{})}
	switch {
	case m != working:
	case c == pull:
		p.inRuntime = &gate{registry.Asked, func() {}} // the round releases the registry, which has one gate for all
	case c.step != "":
		hold := n.Hold(c.step, p.target())
		p.inRuntime = &gate{hold.Reached, hold.Release}
	case c.script != "":
		p.inRuntime = &gate{func() bool { return slices.Contains(n.Notes(pod), c.script) }, n.ShutQuietGate(nameIn(pod, c.script))}
	}
	return p
}

func (p *point) String() string { return fmt.Sprintf("%s, %s", p.call.name, p.moment) }

func (p *point) target() string {
	if p.call.container == "" {
		return p.pod
	}
	return nameIn(p.pod, p.call.container)
}

// matches takes a request together with the name of what its id stands for.
func (p *point) matches(method, request string) bool {
	return method == p.call.method && !p.isReleased() && strings.Contains(request, p.target()) &&
		(method != "ExecSync" || strings.Contains(request, p.call.script))
}

func (p *point) isReached() bool {
	return !p.isReleased() && p.waiting.Load() > 0 && (p.inRuntime == nil || p.inRuntime.reached())
}

func (p *point) isReleased() bool {
	select {
	case <-p.released:
		return true
	default:
		return false
	}
}

func (p *point) release() {
	if p.isReleased() {
		return
	}
	close(p.released)
	if p.inRuntime != nil {
		p.inRuntime.open()
	}
}
