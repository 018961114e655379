//go:build slow

package install

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

// relayingRelease has a reload, at which it keeps its own calls and takes over none.
const relayingRelease = "44dd782"

func TestUpgradeAndGoingBackCutNoCall(t *testing.T) {
	h := newHost(t, kubeadm)
	h.Must(buildReleased(t, relayingRelease))
	h.EnableHolds()
	h.version = releasedVersion
	h.follow("Install")
	h.Run("cri-ledger", "enable", "--mode", "enforce")
	invocation := h.property("cri-ledger", "InvocationID")
	kubeletLog := func() string { return h.Run("journalctl", "--output=cat", "--unit", "kubelet") }

	for _, change := range []struct{ name, version string }{{"up", newVersion}, {"back", releasedVersion}, {"up-again", newVersion}} {
		logged, old := len(kubeletLog()), h.property("cri-ledger", "MainPID")
		finish := h.putCallsInFlight(change.name)
		h.version = change.version
		check.Contains(t, h.follow("Upgrade"), change.version+" runs in enforce mode", "goes through the proxy")
		h.Create(node.NewPod(change.name, corev1.RestartPolicyNever, "true"))
		h.AwaitPhase(corev1.PodSucceeded, change.name)
		finish()

		h.Await("the old process to end", func() bool { return !h.Exists("/proc/" + old) })
		log := kubeletLog()[logged:]
		check.Contains(t, log, "default/"+change.name)
		// The kubelet asks about records that it has just removed.
		failures := slices.DeleteFunc(failedCall.FindAllString(log, -1), func(line string) bool { return strings.Contains(line, "code = NotFound") })
		same(t, change.name+": the kubelet's calls that failed", strings.Join(failures, "\n"), "")
	}
	same(t, "systemd's id of the service's start", h.property("cri-ledger", "InvocationID"), invocation)

	t.Log("each release takes over the other's way to point the kubelet")
	check.Contains(t, h.Run("cri-ledger", "enable"), "edit "+ownDropIn)
	h.restartKubelet()
	check.Contains(t, h.doctor(), newVersion+" runs in enforce mode", "goes through the proxy")
	h.version = releasedVersion
	h.follow("Upgrade", "Downgrade")
	h.restartKubelet()
	check.Contains(t, h.doctor(), releasedVersion+" runs in enforce mode", "goes through the proxy")
}

var failedCall = regexp.MustCompile(`.*from (runtime|image) service failed.*`)

// putCallsInFlight holds a sandbox's start, a container's, both hooks and a stop. finish lets them end, and judges their pods.
func (h *host) putCallsInFlight(prefix string) (finish func()) {
	network, start, postStart, preStop, stop := prefix+"-network", prefix+"-start", prefix+"-post-start", prefix+"-pre-stop", prefix+"-stop"
	slowly := func(name, what string) string {
		return node.Note(name, what) + "; " + node.Gate(prefix) + "; " + node.Note(name, what+"-ended")
	}
	hook := func(name string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", slowly(name, "hook")}}}
	}
	database := func(name string) *corev1.Pod {
		pod := node.NewPod(name, corev1.RestartPolicyAlways, fmt.Sprintf("trap '%s; exit 0' TERM; %s; sleep 1000 & wait", slowly(name, "shutdown"), node.Note(name, "up")))
		pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
		return pod
	}
	job, hooked := node.NewPod(postStart, corev1.RestartPolicyNever, node.Gate(postStart)), database(preStop)
	job.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: hook(postStart)}
	hooked.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: hook(preStop)}
	holds := []node.Hold{h.Hold(node.Network, network), h.Hold(node.RuncCreate, start)}
	h.Create(database(stop), hooked, job, node.NewPod(network, corev1.RestartPolicyNever, "true"), node.NewPod(start, corev1.RestartPolicyNever, "true"))
	h.AwaitPhase(corev1.PodRunning, stop, preStop)
	h.AwaitNote("up", stop, preStop)
	h.Delete(stop, preStop)
	h.AwaitNote("shutdown", stop)
	h.AwaitNote("hook", preStop, postStart)
	for _, hold := range holds {
		hold.Await()
	}

	return func() {
		for _, hold := range holds {
			hold.Release()
		}
		h.Open(prefix)
		h.AwaitPhase(corev1.PodRunning, postStart)
		h.Open(postStart)
		h.AwaitPhase(corev1.PodSucceeded, network, start, postStart)
		h.Await("the databases to be gone", func() bool { return h.Pod(stop).UID == "" && h.Pod(preStop).UID == "" })
		for name, notes := range map[string]string{
			postStart: "hook hook-ended",
			preStop:   "up hook hook-ended shutdown shutdown-ended",
			stop:      "up shutdown shutdown-ended",
		} {
			same(h.t, "the notes of "+name, strings.Join(h.Notes(name), " "), notes)
		}
		same(h.t, prefix+": runs", h.runs(network, start, postStart, preStop, stop), "1 1 1 1 1")
	}
}
