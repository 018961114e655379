package integration

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// A stock node has no proxy to lose, so one story shows there what all of them must come to.
func TestCallsOutliveTheProxyAndTheKubelet(t *testing.T) {
	t.Parallel()
	onBoth(t, withUnits, func(t *testing.T, n *node.Node) {
		registry := n.StartSlowRegistry()
		upAsService(n)
		play(t, n, "the kubelet is killed", kubeletIsKilledInStarts)
		play(t, n, "reload", func(t *testing.T, n *node.Node) { reloadCutsNothing(t, n, registry) })
		if !n.Protected {
			return
		}

		during := func(t *testing.T, n *node.Node, name string, fault func()) {
			f := putInFlight(t, n, registry, name)
			fault()
			f.expectUnharmed()
		}
		// gRPC repeats a call only once, so the second crash is another case. The first also ends the process that the reload has retired.
		play(t, n, "two crashes after a reload", func(t *testing.T, n *node.Node) {
			during(t, n, "crash", func() {
				n.Service().Reload()
				n.Service().Crash()
				n.Service().Crash()
			})
		})
		play(t, n, "restart", func(t *testing.T, n *node.Node) { during(t, n, "restart", n.Service().Restart) })
		play(t, n, "crash in observe mode", func(t *testing.T, n *node.Node) {
			n.WriteFile(node.ServiceSettings, clusterSettings+"mode: observe\n")
			n.Service().Reload()
			expect(t, "mode", proxyStatus(n).GetMode(), "observe")
			during(t, n, "observe", n.Service().Crash)
		})
	})
}

func reloadCutsNothing(t *testing.T, n *node.Node, registry *node.SlowRegistry) {
	f := putInFlight(t, n, registry, "reload")
	logged, old := len(n.Log(node.Kubelet)), n.Service().PID()
	client, target := n.CRI(n.Socket()), runningContainer(n, f.postStart)
	var reply *runtimeapi.ExecSyncResponse
	ended := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 5*node.Patience)
		defer cancel()
		var err error
		reply, err = client.ExecSync(ctx, &runtimeapi.ExecSyncRequest{
			ContainerId: target, Cmd: []string{"sh", "-c", node.Note("exec", noteUp) + "; " + node.Gate("exec") + "; echo done"},
		})
		ended <- err
	}()
	n.AwaitNote(noteUp, "exec")
	stopListing := keepListing(client)
	defer stopListing() //nolint:errcheck // only for a story that ends early

	n.Service().Reload()
	kubeletCanary(n)
	if n.Protected {
		expect(t, "the old process is there for its calls", n.Exists("/proc/"+old), true)
	}
	n.Open("exec")
	n.Must(<-ended)
	expect(t, "the output of the exec", string(reply.GetStdout()), "done\n")
	f.expectUnharmed()
	if n.Protected {
		n.Await("the old process to end", func() bool { return !n.Exists("/proc/" + old) })
	}

	if err := stopListing(); err != nil {
		t.Errorf("lists failed: %v", err)
	}
	// The kubelet asks about records that it has just removed.
	failures := slices.DeleteFunc(linesWith(n.Log(node.Kubelet)[logged:], `from (runtime|image) service failed`),
		func(line string) bool { return strings.Contains(line, "code = NotFound") })
	expect(t, "the kubelet's calls that failed", strings.Join(failures, ""), "")
	expect(t, "the runs of the preStop hook", n.Runs(hookOf(f.hooked)), 1)
}

// keepListing lists sandboxes until stop, which returns the failures.
func keepListing(client node.CRI) (stop func() error) {
	done, result := make(chan struct{}), make(chan error)
	go func() {
		var failures error
		for {
			_, err := client.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
			failures = errors.Join(failures, err)
			select {
			case <-done:
				result <- failures
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return sync.OnceValue(func() error {
		close(done)
		return <-result
	})
}

// blocksNewKubelet reports whether a kubelet cannot come up while a step is held. Its
// cAdvisor asks the runtime directly about each container, and may get no answer for one in runc start.
func blocksNewKubelet(step node.Step) bool { return step == node.RuncStart && heldStartsBlockStats() }

// One start ends while the kubelet is down, and the others after the next kubelet has had its turn.
func kubeletIsKilledInStarts(t *testing.T, n *node.Node) {
	if !n.Protected {
		needContainerd(t)
	}
	jobs := map[string]node.Step{"early": node.RuncCreate, "network": node.Network, "create": node.RuncCreate, "start": node.RuncStart}
	holds := map[string]node.Hold{"hooked": n.Hold(node.RuncCreate, "hooked")}
	// Carried through, this start would go without its hook.
	hooked := node.NewPod("hooked", always, node.Forever)
	hooked.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: slowHook("hooked", "hooked")}
	n.Open("hooked")
	n.Create(hooked)
	for name, step := range jobs {
		holds[name] = n.Hold(step, name)
		n.Create(node.NewPod(name, never, "true"))
	}
	for _, hold := range holds {
		t.Cleanup(hold.Release)
	}
	for _, hold := range holds {
		hold.Await()
	}

	n.Kill(node.Kubelet)
	holds["early"].Release()
	if !onCRIO() {
		awaitExit(n, "early")
	}
	if blocksNewKubelet(node.RuncStart) {
		holds["start"].Release()
	}
	n.Resume(node.Kubelet)
	syncAgain(n, "network", "create", "start")
	for _, hold := range holds {
		hold.Release()
	}
	for name := range jobs {
		awaitEnd(n, name)
	}
	n.AwaitNote(noteHookEnded, "hooked")
	kubeletCanary(n)

	expect(t, "the runs of a container and of its postStart hook", []int{n.Runs("hooked"), n.Runs(hookOf("hooked"))}, []int{1, 1})
	got, once := fatesOf(n, "early", "network", "create", "start"), fate{succeeded, 0, 1}
	if n.Protected {
		expect(t, "fates", got, fates{"early": once, "network": once, "create": once, "start": once})
	} else {
		t.Logf("a stock node: %+v", got)
		expect(t, "the fate of a job on a stock node", got["create"], fate{failed, 128, 0})
	}
	n.Delete("hooked", "early", "network", "create", "start")
	awaitDeleted(n, "hooked", "early", "network", "create", "start")
}
