package main

import (
	"fmt"
	"slices"
	"syscall"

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
	n, proxy := s.n, s.n.Service()
	release := func() { s.release(held) }
	isHeld := func(p *point) bool { return p.waiting.Load() > 0 }

	// The replies reach a process that is frozen, and so cannot pass them on.
	signal := s.tapsClient()
	signal(syscall.SIGSTOP)
	answered := slices.DeleteFunc(slices.Clone(held), func(p *point) bool { return p.moment != replied })
	s.release(answered)
	n.Await("the replies to be sent", func() bool { return !slices.ContainsFunc(answered, isHeld) })

	// systemd wakes a process that it ends.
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
		proxy.ReloadAfter(func() { signal(syscall.SIGCONT) })
	case kubeletKill:
		n.Kill(node.Kubelet)
		if n.Protected {
			signal(syscall.SIGCONT)
		}
		n.Resume(node.Kubelet)
	case runtimeKill:
		n.Must(n.Process(node.Runtime).Signal(syscall.SIGSTOP))
		s.tap.stop()
		n.Kill(node.Runtime)
		signal(syscall.SIGCONT)
		release()
		n.Resume(node.Runtime)
		s.tap.start()
	}
	// Whoever is there now has its turn while the calls are still held.
	s.tap.lists.Store(0)
	node.Within(lull, s.tap.isQuiet)
	release()
}

// tapsClient returns a way to signal the present one.
func (s *stage) tapsClient() func(syscall.Signal) {
	if !s.n.Protected {
		kubelet := s.n.Process(node.Kubelet)
		return func(signal syscall.Signal) { s.n.Must(kubelet.Signal(signal)) }
	}
	pid := s.n.Service().PID()
	return func(signal syscall.Signal) { s.n.Run("sh", "-c", fmt.Sprintf("kill -%d %s", signal, pid)) }
}

func (s *stage) release(points []*point) {
	for _, p := range points {
		if p.call == pull && p.moment == working {
			s.releasePulls()
		}
		p.release()
	}
}
