package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// An outcome is all that a user can tell of a pod's life.
type outcome struct {
	// Settled is the pod when it has no more to do, and Ended after its deletion.
	Settled, Ended report
	// Notes has the hooks, probes and shutdowns, in order.
	Notes string
	// Stalled means that the pod stood still for so long that it was given up.
	Stalled bool
}

type report struct {
	Phase corev1.PodPhase
	// Addresses counts the leases of the pod's sandboxes.
	Addresses                        int
	Initial, Sidecar, Database, Hung string
}

// A life is a plan that is being played. The pod is deleted once it has settled.
type life struct {
	plan
	name         string
	points       []*point
	crashSidecar func()

	outcome       outcome
	deleted, over bool
	// final has the deleted pod's first terminal status. The kubelet writes one more while it removes
	// the containers, newest first, so on a stock node too that one may show an earlier run.
	final *corev1.Pod
}

func (l *life) heldAt() *point {
	if i := slices.IndexFunc(l.points, (*point).isReached); i >= 0 {
		return l.points[i]
	}
	return nil
}

// advance does what comes next for a pod that is not held.
func (l *life) advance(n *node.Node, pod *corev1.Pod) {
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch {
	case l.deleted:
		if finished && l.final == nil {
			l.final = pod
		}
		if finished && pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0 {
			l.end(n, l.final)
		}
	case finished || l.hasSettled(pod, database, 0) && l.hasSettled(pod, hung, 1):
		if !finished && l.shape().crashSidecar {
			if l.crashSidecar(); !isRunning(l.status(pod, sidecar), 2) {
				return
			}
		}
		l.outcome.Settled, l.deleted = l.report(n, pod), true
		n.Delete(l.name)
	}
}

func (l *life) end(n *node.Node, pod *corev1.Pod) {
	l.outcome.Ended, l.outcome.Notes, l.over = l.report(n, pod), strings.Join(n.Notes(l.name), " "), true
}

// hasSettled reports whether a container runs after so many restarts, or has ended for good.
func (l *life) hasSettled(pod *corev1.Pod, role string, restarts int32) bool {
	status := l.status(pod, role)
	end := status.State.Terminated
	return isRunning(status, restarts) ||
		end != nil && (l.policy == corev1.RestartPolicyNever || l.policy == corev1.RestartPolicyOnFailure && end.ExitCode == 0)
}

func isRunning(status corev1.ContainerStatus, restarts int32) bool {
	return status.State.Running != nil && status.RestartCount >= restarts
}

func (l *life) status(pod *corev1.Pod, role string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == nameIn(l.name, role) {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func (l *life) report(n *node.Node, pod *corev1.Pod) report {
	describe := func(role string) string {
		status, state := l.status(pod, role), "waiting"
		if end := status.State.Terminated; end != nil {
			state = fmt.Sprint("exit ", end.ExitCode)
		} else if status.State.Running != nil {
			state = "running"
		}
		text := fmt.Sprintf("%s, %d restarts, %d runs", state, status.RestartCount, n.Runs(nameIn(l.name, role)))
		// The kubelet removes a deleted pod's links in its own time.
		_, id, _ := strings.Cut(status.ContainerID, "://")
		if !l.deleted && n.Exists(fmt.Sprintf("/var/log/containers/%s_default_%s-%s.log", l.name, status.Name, id)) {
			text += ", log linked"
		}
		return text
	}
	return report{pod.Status.Phase, len(n.AddressesOf(l.name)), describe(initial), describe(sidecar), describe(database), describe(hung)}
}
