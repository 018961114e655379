package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// lull is how long no pod of a node may move. The kubelet tries again after 10 seconds, and then after 20.
const lull = 45 * time.Second

// A setting is a kind of node. The zero value is a stock one.
type setting struct {
	mode string
	spec bool
}

func (s setting) String() string {
	switch {
	case s.mode == "":
		return "stock"
	case s.spec:
		return s.mode + " with a spec"
	}
	return s.mode + " with no spec"
}

// A round is the lives of some pods on a node of their own. Whenever all are held, the next of its faults strikes.
type round struct {
	setting
	faults []fault
	plans  []plan

	// outcomes has one for each plan.
	outcomes []outcome
	// struck counts the calls that a fault has hit.
	struck int
	// failedCalls has the lines in which the kubelet reports an error that is not of the runtime's kind.
	failedCalls []string
}

func (r *round) title() string {
	switch {
	case len(r.faults) == 0:
		return fmt.Sprintf("%s, no fault", r.setting)
	case len(r.faults) > 1:
		return fmt.Sprintf("%s, each fault of the proxy from %s on", r.setting, r.faults[0])
	case r.plans[0].policy == r.plans[1].policy:
		return fmt.Sprintf("%s, %s, %s pods", r.setting, r.faults[0], r.plans[0].policy)
	}
	return fmt.Sprintf("%s, %s", r.setting, r.faults[0])
}

// A stage is a round's node.
type stage struct {
	n            *node.Node
	tap          *tap
	lives        []*life
	releasePulls func()
}

var (
	failedCall    = regexp.MustCompile(`.*from (runtime|image) service failed.*`)
	runtimesError = regexp.MustCompile(`code = (Unknown|NotFound) `)
)

func (r *round) play(t node.T) {
	s := r.setUp(t)
	logged := len(s.n.Log(node.Kubelet))
	for _, l := range s.lives {
		s.n.Create(l.pod(l.name))
	}
	for turn := 0; s.advance(); turn++ {
		var held []*point
		for _, l := range s.lives {
			if p := l.heldAt(); p != nil && !l.over {
				held = append(held, p)
			}
		}
		s.strike(r.faults[turn%len(r.faults)], held)
		r.struck += len(held)
	}
	for _, l := range s.lives {
		r.outcomes = append(r.outcomes, l.outcome)
	}
	r.failedCalls = slices.DeleteFunc(failedCall.FindAllString(s.n.Log(node.Kubelet)[logged:], -1), runtimesError.MatchString)
}

func (r *round) setUp(t node.T) *stage {
	n := node.Start(t, node.Config{Protected: r.mode != "", Systemd: true})
	registry := n.StartSlowRegistry()
	n.StartAPIServer()
	n.StartRuntime()
	n.EnableHolds()

	s := &stage{n: n, tap: &tap{n: n}, releasePulls: sync.OnceFunc(registry.Release)}
	for i, plan := range r.plans {
		l := &life{plan: plan, name: podName(i)}
		l.crashSidecar = n.ShutQuietGate(nameIn(l.name, sidecarCrashes))
		for _, c := range plan.calls {
			if len(r.faults) > 0 {
				l.points = append(l.points, newPoint(n, registry, l.name, c, plan.moment))
			}
		}
		s.lives, s.tap.points = append(s.lives, l), append(s.tap.points, l.points...)
	}
	s.tap.start()
	t.Cleanup(func() { s.tap.stop() })

	settings := []string{"runtime-endpoint: " + tapSocket, "mode: " + r.mode}
	if r.spec {
		settings = append(settings, "kubeconfig: "+node.KubeletKubeconfig)
	}
	n.InstallService(strings.Join(settings, "\n"))
	n.Service().Start()
	// No call may time out, or wait for another pod's, while the slowest pod comes to its point.
	flags := []string{"--kubeconfig", node.KubeletKubeconfig, "--runtime-request-timeout=1h", "--serialize-image-pulls=false", "--registry-qps=0"}
	if !n.Protected {
		flags = append(flags, "--container-runtime-endpoint=unix://"+tapSocket)
	}
	n.StartKubelet(flags...)
	return s
}

// advance goes on until each pod is held or its life is over, and reports whether any is held.
func (s *stage) advance() (held bool) {
	versions, moved := map[string]string{}, time.Now()
	for moving := true; moving || held && !s.tap.isQuiet() && time.Since(moved) < lull; time.Sleep(300 * time.Millisecond) {
		pods, err := s.n.Pods().List(context.Background(), metav1.ListOptions{})
		s.n.Must(err)
		stalled := time.Since(moved) > lull
		moving, held = false, false
		for i, l := range s.lives {
			pod := &pods.Items[i] // both are in the order of the names
			if version := fmt.Sprint(pod.ResourceVersion, l.heldAt()); versions[l.name] != version {
				versions[l.name], moved, stalled = version, time.Now(), false
			}
			switch {
			case l.over:
			case l.heldAt() != nil:
				held = true
			case stalled:
				l.outcome.Stalled = true
				l.end(s.n, pod)
			default:
				l.advance(s.n, pod)
				moving = moving || !l.over
			}
		}
	}
	return held
}
