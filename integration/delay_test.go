package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/store"
	"github.com/cri-ledger/cri-ledger/state"
)

// BenchmarkDelay reports the longest that a client goes without a list, through
// the proxy and beside it straight from the runtime, while something befalls the proxy.
func BenchmarkDelay(b *testing.B) {
	for _, pods := range []int{0, 2000, 18000} {
		b.Run(fmt.Sprint("gone-pods=", pods), func(b *testing.B) {
			n := node.Start(b, withUnits)
			n.StartRuntime()
			fillLedger(n, pods)
			n.InstallService("")
			n.Service().Start()
			measure := func(name string, fault func()) {
				b.Run(name, func(b *testing.B) {
					proxied, direct := longestGap(n.CRI(n.Socket())), longestGap(n.Direct())
					for b.Loop() {
						fault()
					}
					b.ReportMetric(proxied().Seconds(), "s-proxied")
					b.ReportMetric(direct().Seconds(), "s-direct")
				})
			}
			measure("reload", n.Service().Reload)
			n.WriteFile(node.ServiceSettings, "retension: 1h\n")
			measure("restart-with-a-typo", n.Service().Restart)
			measure("crashes", n.Service().Crash)
		})
	}
}

// fillLedger writes pods that are gone and reclaimed, each with a sandbox and a container.
func fillLedger(n *node.Node, pods int) {
	ledger, err := store.Open(n.Path(node.StateDir), "", state.Policy{Retention: time.Hour}, zap.NewNop())
	n.Must(err)
	stopped := func() state.Observation {
		return state.Observation{Kubelet: state.Kubelet{State: state.KubeletStopped}}
	}
	nothing := state.Holdings{}
	for _, action := range state.Actions() {
		nothing[action] = nil
	}
	for i := range pods {
		uid := fmt.Sprintf("%036d", i)
		sandbox, container := strings.Repeat("a", 28)+uid, strings.Repeat("b", 28)+uid
		n.Must(ledger.Track(uid))
		for _, in := range []state.Input{
			state.Adopted{Status: state.Status{Kind: state.Sandbox, ID: sandbox, State: state.Exited}, Pod: &state.Identity{Name: uid, Origin: state.FromAPI}},
			state.Adopted{Status: state.Status{Kind: state.Container, ID: container, SandboxID: sandbox, Name: "main", State: state.Exited}},
			state.NotFound{ID: container}, state.NotFound{ID: sandbox}, state.Deleted{},
		} {
			ledger.Step(uid, stopped, in)
		}
		task := ledger.Pod(uid).Next(ledger.Policy, state.Try{}, time.Now()).Task
		ledger.Step(uid, stopped, state.Try{Task: task, Holdings: nothing, Taken: state.Actions()})
	}
	n.Await("the pods to be archived", func() bool {
		return ledger.Archive(context.Background(), nil) == nil && len(ledger.Pods()) == 0 && ledger.Sync() == nil
	})
	n.Must(ledger.Close())
}

// longestGap lists every 10 ms until stop, which returns the longest time between two answers.
func longestGap(client node.CRI) (stop func() time.Duration) {
	done, result := make(chan struct{}), make(chan time.Duration)
	go func() {
		var longest time.Duration
		for last := time.Now(); ; time.Sleep(10 * time.Millisecond) {
			if _, err := client.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{}); err != nil {
				continue
			}
			longest, last = max(longest, time.Since(last)), time.Now()
			select {
			case <-done:
				result <- longest
				return
			default:
			}
		}
	}()
	return func() time.Duration {
		close(done)
		return <-result
	}
}
