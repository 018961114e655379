package integration

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// What the containers and hooks of this file note.
const (
	noteUp        = "up"
	noteSignalled = "signalled"
	noteClean     = "clean"
	noteHookEnded = "hook-ended"
)

// databaseScript shuts down on SIGTERM, which takes until the gate opens.
func databaseScript(name, gate string) string {
	return fmt.Sprintf(`trap 'trap "" TERM; %s; %s; %s; exit 0' TERM; %s; sleep 2147483647 & wait`,
		node.Note(name, noteSignalled), node.Gate(gate), node.Note(name, noteClean), node.Note(name, noteUp))
}

// databasePod has a grace period that outlasts any test.
func databasePod(name, gate string) *corev1.Pod {
	pod := node.NewPod(name, always, databaseScript(name, gate))
	pod.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	return pod
}

// hookOf is the name under which the runs of a container's hook are counted.
func hookOf(container string) string { return container + "-hook" }

// rerunOf is the gate of a hook's later runs.
func rerunOf(gate string) string { return gate + "-rerun" }

// slowHook lasts until the gate opens. As later runs wait at another, the end of the first can be told from theirs.
func slowHook(container, gate string) *corev1.LifecycleHandler {
	script := fmt.Sprintf(`echo run >>/runs/%[1]s; if [ "$(wc -l </runs/%[1]s)" = 1 ]; then %s; else %s; fi; %s`,
		hookOf(container), node.Gate(gate), node.Gate(rerunOf(gate)), node.Note(container, noteHookEnded))
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}
}

// preStopPod is a database that must not be signalled before its hook has ended.
func preStopPod(name, gate string) *corev1.Pod {
	pod := databasePod(name, gate)
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: slowHook(name, gate)}
	return pod
}
