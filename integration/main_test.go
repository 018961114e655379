// Package integration tests the built binary on a real node, from the outside.
package integration

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

var stock = flag.Bool("stock", false, "play the tests of pods that ought to start on a stock node")

// protected is the node of most tests.
var protected = node.Config{Protected: true}

const (
	never     = corev1.RestartPolicyNever
	onFailure = corev1.RestartPolicyOnFailure
	always    = corev1.RestartPolicyAlways

	running   = corev1.PodRunning
	succeeded = corev1.PodSucceeded
	failed    = corev1.PodFailed
)

func TestMain(m *testing.M) {
	if ending := os.Getenv(endingVariable); ending != "" {
		log.Fatal(driveUntil(ending))
	}
	// A build in the middle of a test would use up its patience.
	if node.Supported() == nil {
		for _, tool := range []programs.Tool{programs.Kubelet(""), programs.Etcd, programs.ControlPlane, programs.Crictl} {
			if _, err := tool.Dir(); err != nil {
				log.Fatal(err)
			}
		}
	}
	os.Exit(m.Run())
}

func onCRIO() bool { return os.Getenv("RUNTIME") == "crio" }

// heldStartsBlockStats is so of CRI-O and containerd 1, with or without the proxy.
func heldStartsBlockStats() bool {
	return onCRIO() || strings.HasPrefix(os.Getenv("CONTAINERD_VERSION"), "1.")
}

// keepsExits is so of containerd 1.6.20, which reads the code of a container that ended while it was down.
func keepsExits() bool { return os.Getenv("CONTAINERD_VERSION") == "1.6" }

func needContainerd(t *testing.T) {
	if onCRIO() {
		node.Skip(t, errors.New("only containerd has this fault"))
	}
}

// A fate is what became of a container, and of its pod.
type fate struct {
	Phase    corev1.PodPhase
	ExitCode int32
	Runs     int
}

// fates is keyed by container.
type fates map[string]fate

// contrast plays a story on a protected node, where it must end as wanted, and
// on a stock one, where each container but the spared ones must run too often or
// end with a false exit code.
func contrast(t *testing.T, want fates, spared []string, story func(*testing.T, *node.Node) fates) {
	t.Run("protected", func(t *testing.T) {
		if diff := cmp.Diff(want, story(t, node.Start(t, protected))); diff != "" {
			t.Errorf("fates (-want +got):\n%s", diff)
		}
	})
	t.Run("stock", func(t *testing.T) {
		got := story(t, node.Start(t, node.Config{}))
		t.Logf("a stock node: %+v", got)
		for name, fate := range want {
			harmed := got[name].Runs > fate.Runs || got[name].Phase == failed && got[name].ExitCode != fate.ExitCode
			if wantHarmed := !slices.Contains(spared, name); harmed != wantHarmed {
				t.Errorf("%s: harmed is %t on a stock node, want %t: %+v", name, harmed, wantHarmed, got[name])
			}
		}
	})
}

// fatesOf reads the fates of pods whose first container has the pod's name.
func fatesOf(n *node.Node, pods ...string) fates {
	all := fates{}
	for _, name := range pods {
		all[name] = fateOf(n, name, name)
	}
	return all
}

func fateOf(n *node.Node, pod, container string) fate {
	reported := n.Pod(pod)
	f := fate{Phase: reported.Status.Phase, Runs: n.Runs(container)}
	if end := ending(reported, container); end != nil {
		f.ExitCode = end.ExitCode
	}
	return f
}

// ending is nil unless the container is reported as terminated.
func ending(pod *corev1.Pod, container string) *corev1.ContainerStateTerminated {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status.State.Terminated
		}
	}
	return nil
}

// awaitVerdict waits until each pod's first container is reported as ended or
// has run again. On a protected node it then lets the kubelet show that it is
// not about to run one after all.
func awaitVerdict(n *node.Node, pods ...string) {
	for _, name := range pods {
		n.Await("the kubelet's verdict on "+name, func() bool { return n.Runs(name) > 1 || ending(n.Pod(name), name) != nil })
	}
	if n.Protected {
		kubeletCanary(n)
	}
}

var canaries atomic.Int64

func nextCanary() string { return fmt.Sprint("canary", canaries.Add(1)) }

// kubeletCanary runs a new pod to its end. That takes the kubelet longer than
// to start whatever it had meant to start before. It may not take a whole
// relist, so that is waited for too.
func kubeletCanary(n *node.Node) {
	// Where the kubelet's metrics may hang, a second pod's end takes a relist too.
	if heldStartsBlockStats() {
		for range 2 {
			name := nextCanary()
			n.AddStatic(node.NewPod(name, never, "true"))
			n.AwaitPhase(succeeded, name)
		}
		return
	}
	name, before := nextCanary(), relists(n)
	n.AddStatic(node.NewPod(name, never, "true"))
	n.AwaitPhase(succeeded, name)
	n.Await("a whole relist", func() bool { return relists(n) >= before+2 })
}

// relists returns how often the kubelet has listed the runtime's records.
func relists(n *node.Node) float64 {
	return n.Metric("127.0.0.1:10255", "kubelet_pleg_relist_duration_seconds_count")
}

// inFirstRun returns a script for a container that does something once, and in any later run just runs.
func inFirstRun(container, script string) string {
	return fmt.Sprintf(`if [ "$(wc -l </runs/%s)" = 1 ]; then %s; fi; %s`, container, script, node.Forever)
}

func expect[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func expectIn(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}
