package kubelet

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	sourceAnnotation = "kubernetes.io/config.source"
	hashAnnotation   = "kubernetes.io/config.hash"

	fromFile state.Origin = "file"
)

// localListing is what the kubelet's own copy of a pod says. Its phase never counts.
func localListing(pod *corev1.Pod) *state.Listing {
	l := &state.Listing{
		UID:       string(pod.UID),
		Namespace: pod.Namespace,
		Name:      pod.Name,
		Origin:    state.Origin(pod.Annotations[sourceAnnotation]),
		Spec:      specOf(&pod.Spec),
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		l.Owner = owner.Kind + "/" + owner.Name
	}
	return l
}

// apiListing is what the API server's copy of a pod says.
func apiListing(pod *corev1.Pod) *state.Listing {
	l := localListing(pod)
	if isMirror(pod) {
		l.Mirror = true
		l.UID = cmp.Or(pod.Annotations[hashAnnotation], pod.Annotations[corev1.MirrorPodAnnotationKey], l.UID)
		if l.Origin == "" || l.Origin == state.FromAPI {
			l.Origin = fromFile
		}
		return l
	}
	l.Origin = state.FromAPI
	if deadline, grace := pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds; deadline != nil && grace != nil {
		l.Deletion = state.Deletion{Since: deadline.Add(-time.Duration(*grace) * time.Second), Deadline: deadline.Time}
		l.Finalizers = pod.Finalizers
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue {
			l.Disruption = state.Cause{Code: c.Reason, Detail: c.Message}
		}
	}
	if hasEnded(pod) {
		l.Phase, l.Reason, l.Message = state.Phase(pod.Status.Phase), pod.Status.Reason, pod.Status.Message
		l.ExitCodes = map[string]int32{}
		for _, c := range pod.Status.ContainerStatuses {
			if end := c.State.Terminated; end != nil {
				l.ExitCodes[c.Name] = end.ExitCode
			}
		}
	}
	return l
}

func isMirror(pod *corev1.Pod) bool {
	_, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return ok
}

func hasEnded(pod *corev1.Pod) bool { return state.Phase(pod.Status.Phase).Terminal() }

func specOf(pod *corev1.PodSpec) state.Spec {
	spec := state.Spec{Policy: cmp.Or(state.RestartPolicy(pod.RestartPolicy), state.Always), PullSecrets: len(pod.ImagePullSecrets) > 0, Images: map[string]string{}}
	if grace := pod.TerminationGracePeriodSeconds; grace != nil {
		spec.Grace = time.Duration(*grace) * time.Second
	}
	for _, c := range pod.EphemeralContainers {
		spec.Images[c.Name] = c.Image
	}
	for i := range pod.InitContainers {
		c := &pod.InitContainers[i]
		sidecar := c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
		if sidecar {
			spec.Sidecars = append(spec.Sidecars, c.Name)
		} else {
			spec.Init = append(spec.Init, c.Name)
		}
		spec.OwnRules = spec.OwnRules || len(c.RestartPolicyRules) > 0 || c.RestartPolicy != nil && !sidecar
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		spec.Main = append(spec.Main, c.Name)
		spec.OwnRules = spec.OwnRules || len(c.RestartPolicyRules) > 0 || c.RestartPolicy != nil
	}
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		spec.Images[c.Name] = c.Image
		if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
			spec.PostStart = append(spec.PostStart, c.Name)
			// Only its command tells a hook's call from the other hook's.
			if command := commandOf(c.Lifecycle.PostStart); command != nil && !slices.Equal(command, commandOf(c.Lifecycle.PreStop)) {
				spec.PostStartCommands = append(spec.PostStartCommands, state.HookCommand{Container: c.Name, Command: state.DigestOf(command)})
			}
		}
		if c.Lifecycle != nil && c.Lifecycle.PreStop != nil {
			spec.PreStop = append(spec.PreStop, c.Name)
		}
		if c.LivenessProbe != nil || c.StartupProbe != nil {
			spec.Probed = append(spec.Probed, c.Name)
		}
		for _, rule := range c.RestartPolicyRules {
			spec.RestartsAll = spec.RestartsAll || rule.Action != corev1.ContainerRestartRuleActionRestart
		}
	}
	return spec
}

func commandOf(hook *corev1.LifecycleHandler) []string {
	if hook == nil || hook.Exec == nil {
		return nil
	}
	return hook.Exec.Command
}
