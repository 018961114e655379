package main

import (
	"slices"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

type fault string

const (
	crash         fault = "SIGKILL"
	reload        fault = "reload"
	restart       fault = "restart"
	stopAndStart  fault = "stop and start"
	socketRestart fault = "restart of the socket"
	kubeletKill   fault = "kill of the kubelet"
	runtimeKill   fault = "kill of the runtime"
)

var (
	proxyFaults = []fault{crash, reload, restart, stopAndStart, socketRestart}
	nodeFaults  = []fault{kubeletKill, runtimeKill}
)

// strike has a fault hit calls that are held, and lets them go on.
func (s *stage) strike(f fault, held []*point) {
	n := s.n
	release := func() { s.release(held) }
	isHeld := func(p *point) bool { return p.waiting.Load() > 0 }

	// The replies reach a process that is frozen, and so cannot pass them on.
	thaw := s.freezeTapsClient()
	answered := slices.DeleteFunc(slices.Clone(held), func(p *point) bool { return p.moment != replied })
	s.release(answered)
	n.Await("the replies to be sent", func() bool { return !slices.ContainsFunc(answered, isHeld) })

	switch f {
	case kubeletKill:
		n.Kill(node.Kubelet)
		if n.Protected {
			thaw()
		}
		n.Resume(node.Kubelet)
	case runtimeKill:
		n.Freeze(node.Runtime)
		s.tap.stop()
		n.Kill(node.Runtime)
		thaw()
		release()
		n.Resume(node.Runtime)
		s.tap.start()
	default:
		f.hit(n.Service(), thaw)
	}
	// Whoever is there now has its turn while the calls are still held.
	s.tap.lists.Store(0)
	node.Within(lull, s.tap.isQuiet)
	release()
}

// hit is for a proxy that is frozen. systemd wakes a process that it ends.
func (f fault) hit(proxy node.Service, thaw func()) {
	switch f {
	case crash:
		proxy.Crash()
	case restart:
		proxy.Restart()
	case stopAndStart:
		proxy.Stop()
		proxy.Start()
	case socketRestart:
		proxy.RestartSocket()
	case reload: // which takes a process that runs: it wakes to the replies and the order together
		proxy.ReloadAfter(thaw)
	}
}

func (s *stage) freezeTapsClient() (thaw func()) {
	if s.n.Protected {
		return s.n.Service().Freeze()
	}
	return s.n.Freeze(node.Kubelet)
}

func (s *stage) release(points []*point) {
	for _, p := range points {
		if p.call == pull && p.moment == working {
			s.releasePulls()
		}
		p.release()
	}
}
