package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// The roles of a pod's containers, in the order of their starts.
const (
	initial = "init"
	sidecar = "sidecar"
	// database has both hooks, and shuts down on SIGTERM.
	database = "database"
	// hung fails its liveness probe in its first run, and exits with 0 when it is stopped.
	hung = "hung"
)

// The parts of the scripts that can be held. Each notes its beginning and its end.
const (
	postStart    = "post-start"
	probe        = "probe"
	hungStop     = "hung-stop"
	preStop      = "pre-stop"
	databaseStop = "database-stop"
)

const (
	// sidecarCrashes is a gate. After two crashes the kubelet removes the first run, in the pod's own sync.
	sidecarCrashes = "sidecar-crashes"
	// untilEnd outlasts any round, in seconds.
	untilEnd = 3600
	idle     = "sleep 2147483647 & wait"
)

var policies = []corev1.RestartPolicy{corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure, corev1.RestartPolicyAlways}

// A plan is a pod, and the calls of its life at which a fault strikes.
type plan struct {
	policy corev1.RestartPolicy
	moment moment
	calls  []call
}

// A shape is all of a plan that bears on its outcome where no fault strikes.
type shape struct {
	policy       corev1.RestartPolicy
	crashSidecar bool
}

func (p plan) shape() shape { return shape{p.policy, slices.Contains(p.calls, removal)} }

func (p plan) String() string {
	name := "every call"
	if len(p.calls) == 1 {
		name = p.calls[0].name
	}
	return fmt.Sprintf("%s pod, %s, %s", p.policy, name, p.moment)
}

// podName cannot be found in another pod's request, whose cgroup is "pod" and a random UID.
func podName(i int) string { return fmt.Sprintf("pod-%03d", i) }

func nameIn(pod, part string) string { return pod + "-" + part }

func (p plan) pod(name string) *corev1.Pod {
	part := func(word string) string {
		return strings.Join([]string{node.Note(name, word), node.QuietGate(nameIn(name, word)), node.Note(name, word+"-done")}, "; ")
	}
	onTerm := func(script string) string { return fmt.Sprintf(`trap 'trap "" TERM; %s; exit 0' TERM; `, script) }
	exec := func(script string) *corev1.ExecAction {
		return &corev1.ExecAction{Command: []string{"sh", "-c", script}}
	}
	container := func(role, script string) corev1.Container { return node.NewContainer(nameIn(name, role), script) }
	runs := func(role string) string { return fmt.Sprintf(`"$(wc -l </runs/%s)"`, nameIn(name, role)) }

	first := container(initial, node.Note(name, initial))
	if slices.Contains(p.calls, pull) {
		first.Image, first.ImagePullPolicy = node.QuickImages+name+":1", corev1.PullIfNotPresent
		if p.moment == working {
			first.Image = node.SlowImages + name + ":1"
		}
	}

	script := onTerm(node.Note(name, "sidecar-stop"))
	if p.shape().crashSidecar {
		script += fmt.Sprintf("[ %s -gt 2 ] || { %s; exit 1; }; ", runs(sidecar), node.QuietGate(nameIn(name, sidecarCrashes)))
	}
	beside := container(sidecar, script+idle)
	beside.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)

	hooked := container(database, onTerm(part(databaseStop))+idle)
	hooked.Lifecycle = &corev1.Lifecycle{
		PostStart: &corev1.LifecycleHandler{Exec: exec(part(postStart))},
		PreStop:   &corev1.LifecycleHandler{Exec: exec(part(preStop))},
	}

	// A later run is stopped beside the database, in no order, so it notes nothing. Its probe never ends, which costs least.
	probed := container(hung, fmt.Sprintf("[ %s = 1 ] || { %s; }; %s%s; %s", runs(hung), node.Forever, onTerm(part(hungStop)), node.Note(name, hung), idle))
	probed.LivenessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: exec(fmt.Sprintf("[ %s = 1 ] || exec sleep %d; %s; exit 1", runs(hung), untilEnd, part(probe)))},
		PeriodSeconds: 1, FailureThreshold: 1, TimeoutSeconds: untilEnd,
	}

	pod := node.NewPod(name, p.policy, "")
	pod.Finalizers = []string{"cri-ledger.test/keep-last-status"}
	pod.Spec.InitContainers, pod.Spec.Containers = []corev1.Container{first, beside}, []corev1.Container{hooked, probed}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(untilEnd))
	return pod
}
