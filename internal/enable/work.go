package enable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
)

// work has the signs of what a kubelet is in the middle of. No kubelet tells that, and
// its calls may not pass the proxy yet. A pull or a sandbox's start is not counted by itself: the next kubelet repeats it.
type work struct {
	containers []*runtimeapi.Container
	// linked has the containers whose logs are in /var/log/containers. The kubelet adds one when it learns that a start has succeeded.
	linked map[string]bool
	// stopped and execs are as in loggedStops and latestExecs.
	stopped map[string]bool
	execs   map[string]time.Time
	node    *corev1.Node
	pods    []corev1.Pod
}

// slowError is a reason to wait that lasts seconds or more, such as a stop or a hook.
type slowError struct{ error }

// The labels and annotations that the kubelet gives a container.
const (
	podUID       = "io.kubernetes.pod.uid"
	podNamespace = "io.kubernetes.pod.namespace"
	podName      = "io.kubernetes.pod.name"
	podGrace     = "io.kubernetes.pod.terminationGracePeriod"
	preStopHook  = "io.kubernetes.container.preStopHandler"
)

// afterStop is how long the kubelet may take over what follows a stop: a pull, or the sandbox's own stop.
const afterStop = 10 * time.Minute

// look returns what a restart would cut, or why that is not known. Unless it asks the API server, it goes by the last answer.
func (w *work) look(ctx context.Context, cfg config.Config, askAPIServer bool) error {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	runtime, err := cfg.FindRuntime(config.UsualSockets)
	if err != nil {
		return err
	}
	list, err := runtimeapi.NewRuntimeServiceClient(oneshot.Conn{Socket: runtime}).ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if errors.As(err, new(*net.OpError)) { // a runtime that is down has no call in flight
		return nil
	} else if err != nil {
		return slowError{fmt.Errorf("the runtime does not list its containers: %w", err)}
	}
	if err := w.readSigns(ctx, list.GetContainers()); err != nil {
		return slowError{err}
	}
	// A kubelet has no kubeconfig until it has joined, or if it is standalone.
	if _, absent := os.Stat(cfg.Kubeconfig); askAPIServer && absent == nil {
		host, _ := os.Hostname()
		if w.node, w.pods, err = kubelet.ReadNode(ctx, cfg.Kubeconfig, cmp.Or(cfg.NodeName, strings.ToLower(host))); err != nil {
			return slowError{err}
		}
	}
	return w.unfinished(time.Now())
}

func (w *work) readSigns(ctx context.Context, containers []*runtimeapi.Container) (err error) {
	var longest time.Duration
	w.containers, w.linked = containers, map[string]bool{}
	for _, c := range containers {
		_, absent := os.Lstat(kubelet.LogLink(c.GetLabels()[podName], c.GetLabels()[podNamespace], c.GetMetadata().GetName(), c.GetId()))
		w.linked[c.GetId()], longest = absent == nil, max(longest, graceOf(c))
	}
	if w.stopped, err = loggedStops(ctx, longest+afterStop); err == nil {
		w.execs, err = latestExecs()
	}
	return err
}

func graceOf(c *runtimeapi.Container) time.Duration {
	const hour = 3600
	seconds, _ := strconv.Atoi(c.GetAnnotations()[podGrace])
	return time.Duration(min(seconds, hour)) * time.Second
}

// unfinished names the oldest container that the kubelet is busy with.
func (w *work) unfinished(now time.Time) error {
	slices.SortFunc(w.containers, func(a, b *runtimeapi.Container) int { return cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()) })
	for i, c := range w.containers {
		labels := c.GetLabels()
		replaced := slices.ContainsFunc(w.containers[i+1:], func(later *runtimeapi.Container) bool {
			return later.GetLabels()[podUID] == labels[podUID] && later.GetMetadata().GetName() == c.GetMetadata().GetName()
		})
		if labels[podUID] == "" || replaced {
			continue
		}
		name := fmt.Sprintf("container %s of pod %s/%s", c.GetMetadata().GetName(), labels[podNamespace], labels[podName])
		runs := c.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING
		switch pod := w.pod(labels[podUID]); {
		case w.starting(c, now):
			return errors.New(name + " is being started")
		// Only this kubelet knows why it stopped the container, until it has restarted that or reported its end.
		case !runs && w.stopped[c.GetId()] && statusOf(pod, c).State.Running != nil && pod.DeletionTimestamp == nil:
			return slowError{errors.New(name + " was stopped, and the kubelet has yet to restart it or end its pod")}
		case !runs:
		// The timestamp is the end of the grace period.
		case w.stopped[c.GetId()] || pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) < time.Minute:
			return slowError{errors.New(name + " is being stopped")}
		case inPostStart(pod, c):
			return slowError{errors.New(name + " is in its postStart hook")}
		case strings.HasPrefix(c.GetAnnotations()[preStopHook], `{"exec"`) && now.Sub(w.execs[c.GetId()]) < graceOf(c):
			return errors.New(name + " runs a command that may be its preStop hook")
		}
	}
	return w.unwelcome()
}

// unwelcome names a pod that a new kubelet would fail, as that admits each again.
func (w *work) unwelcome() error {
	for _, pod := range w.pods {
		if w.node == nil || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		if fits, _ := nodeaffinity.GetRequiredNodeAffinity(&pod).Match(w.node); !fits {
			return slowError{fmt.Errorf("pod %s/%s no longer matches the node's labels, and a new kubelet would fail it", pod.Namespace, pod.Name)}
		}
	}
	return nil
}

// pod returns an empty one if the API server has none.
func (w *work) pod(uid string) corev1.Pod {
	for _, pod := range w.pods {
		if string(pod.UID) == uid || pod.Annotations[corev1.MirrorPodAnnotationKey] == uid {
			return pod
		}
	}
	return corev1.Pod{}
}

// starting has limits of age, as a start that has failed or was cut never gets its link.
func (w *work) starting(c *runtimeapi.Container, now time.Time) bool {
	limit := 5 * time.Minute
	if c.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
		limit = 5 * time.Second
	}
	return now.Sub(time.Unix(0, c.GetCreatedAt())) < limit && !w.linked[c.GetId()]
}

// inPostStart goes by the pod's status, in which the kubelet names a container only after that hook.
func inPostStart(pod corev1.Pod, c *runtimeapi.Container) bool {
	hasHook := slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(spec corev1.Container) bool {
		return spec.Name == c.GetMetadata().GetName() && spec.Lifecycle != nil && spec.Lifecycle.PostStart != nil
	})
	return hasHook && statusOf(pod, c).ContainerID == ""
}

// statusOf returns an empty one if the pod's status does not name this run of the container.
func statusOf(pod corev1.Pod, c *runtimeapi.Container) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if strings.HasSuffix(status.ContainerID, "://"+c.GetId()) {
			return status
		}
	}
	return corev1.ContainerStatus{}
}
