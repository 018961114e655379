package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const deletionsTitle = "enforce with a spec, pods that are deleted in a pull or a hook"

// No stock node can be the measure of these pods, as there they stay. Each must go, and its pull or its hook must go on to its end.
const (
	afterPull = "0 runs, image pulled: true"
	afterHook = "1 runs, post-start post-start-done"
)

type deletions struct{ cases, differences int }

func (d *deletions) play(t node.T) {
	n := node.Start(t, node.Config{Protected: true, Systemd: true})
	registry := n.StartSlowRegistry()
	n.StartAPIServer()
	n.StartRuntime()
	n.EnableHolds()
	n.InstallService("mode: enforce\nkubeconfig: " + node.KubeletKubeconfig)
	n.Service().Start()
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--serialize-image-pulls=false")

	for turn, f := range proxyFaults {
		d.strike(n, registry, f, turn)
	}
}

func (d *deletions) judge(f fault, pod, got, want string) {
	if d.cases++; got != want {
		d.differences++
		fmt.Printf("%s: %s: %s: got %q, want %q\n", deletionsTitle, f, pod, got, want)
	}
}

// A trio is deleted together. The kubelet is given an error for one hook, and a success for the other, whose pod's spec has more grace.
type trio struct {
	n       *node.Node
	pulling string
	hooked  [2]string
	// kills keep the hooked containers alive, whatever their grace.
	kills []node.Hold
}

func startTrio(n *node.Node, suffix string) trio {
	t := trio{n: n, pulling: "pulling-" + suffix, hooked: [2]string{"failed-" + suffix, "excused-" + suffix}}
	pod := node.NewPod(t.pulling, corev1.RestartPolicyNever, node.Forever)
	node.Pulling(&pod.Spec.Containers[0])
	n.Create(pod)
	for i, name := range t.hooked {
		script := strings.Join([]string{node.Note(name, postStart), node.Gate(name), node.Note(name, postStart+"-done")}, "; ")
		pod := node.NewPod(name, corev1.RestartPolicyAlways, node.Forever)
		pod.Spec.TerminationGracePeriodSeconds = &[]int64{1, untilEnd}[i]
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}}
		t.kills = append(t.kills, n.Hold(node.RuncKill, name))
		n.Create(pod)
	}
	return t
}

func (t trio) delete() {
	t.n.Run("kubectl", "delete", "pod", "--wait=false", "--now", t.pulling, t.hooked[0], t.hooked[1])
}

// awaitKubelet returns once that has gone on to stop each pod.
func (t trio) awaitKubelet() {
	t.awaitGone(t.pulling)
	for _, kill := range t.kills {
		kill.Await()
	}
}

func (t trio) awaitGone(pod string) {
	t.n.Await(pod+" to be gone", func() bool { return t.n.Pod(pod).Name == "" })
}

// strike deletes a trio before the fault, so that its calls go on for no caller; one while the proxy is frozen; and one afterwards.
func (d *deletions) strike(n *node.Node, registry *node.SlowRegistry, f fault, turn int) {
	registry.Hold()
	before, during, after := startTrio(n, fmt.Sprint("before", turn)), startTrio(n, fmt.Sprint("during", turn)), startTrio(n, fmt.Sprint("after", turn))
	trios := []trio{before, during, after}
	for _, t := range trios {
		n.AwaitNote(postStart, t.hooked[:]...)
	}
	n.Await("the pulls", func() bool { return registry.Held() == len(trios) })

	before.delete()
	before.awaitKubelet()
	thaw := n.Service().Freeze()
	during.delete()
	f.hit(n.Service(), thaw)
	after.delete()
	during.awaitKubelet()
	after.awaitKubelet()

	registry.Release()
	for _, t := range trios {
		pulled := node.Within(lull, func() bool { return n.HasImage(node.SlowImages + t.pulling + ":1") })
		d.judge(f, t.pulling, fmt.Sprintf("%d runs, image pulled: %t", n.Runs(t.pulling), pulled), afterPull)
		for i, name := range t.hooked {
			n.Open(name)
			node.Within(lull, func() bool { return slices.Contains(n.Notes(name), postStart+"-done") })
			t.kills[i].Release()
			d.judge(f, name, fmt.Sprintf("%d runs, %s", n.Runs(name), strings.Join(n.Notes(name), " ")), afterHook)
		}
	}
	for _, t := range trios {
		t.awaitGone(t.hooked[0])
		t.awaitGone(t.hooked[1])
	}
}
