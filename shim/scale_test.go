package shim

import (
	"fmt"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

// crowded has so many pods running, and ten times as many that have finished
// and that the runtime no longer has. A tenth of those are shown as tombstones.
func crowded(b *testing.B, pods int) *rig {
	r := newRig(b)
	var ended []string
	for i := range 11 * pods {
		name := fmt.Sprint("pod", i)
		config := staticPod(name)
		if i >= 2*pods {
			config = plainPod(name)
		}
		sandbox := r.direct.run(config)
		if container := r.direct.start(sandbox, name, "main"); i >= pods {
			r.runtime.Exit(container, 0)
			ended = append(ended, sandbox, container)
		}
	}
	learnt := func() bool {
		return r.server.observer.Relist(b.Context(), observe.Patiently, state.Sandbox, cri.Filter{}) == nil && r.server.observer.Relist(b.Context(), observe.Patiently, state.Container, cri.Filter{}) == nil
	}
	check.Eventually(b, "adoption", learnt)
	r.runtime.Lose(ended...)
	check.Eventually(b, "the loss", learnt)
	for i := 2 * pods; i < len(ended); i += 2 {
		p, _ := r.server.ledger.Record(state.Sandbox, ended[i])
		r.server.observer.Step(p.UID(), state.CallBegan{Call: state.Call{Verb: state.Remove, Target: ended[i]}})
		p, _ = r.server.observer.Step(p.UID(), state.CallEnded{Outcome: state.Done})
		tried := state.Try{Task: p.Next(state.Policy{}, state.Try{}, time.Now()).Task, Holdings: state.Holdings{}, Taken: state.Actions()}
		for _, action := range tried.Taken {
			tried.Holdings[action] = nil
		}
		p, _ = r.server.observer.Step(p.UID(), tried)
		expect(b, "history", true, p.Entry(state.Policy{}).Archivable)
	}
	r.server.ledger.Flush()
	return r
}

// BenchmarkScale shows how work grows with ten times the node. Its figures
// take in the in-memory runtime and the client, which share the process.
func BenchmarkScale(b *testing.B) {
	for _, pods := range []int{110, 1100} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			r := crowded(b, pods)
			relist := func(b *testing.B) {
				expect(b, "records listed", 4*pods, len(r.kubelet.sandboxes())+len(r.kubelet.containers(nil)))
			}
			for _, work := range []struct {
				name string
				do   func(*testing.B)
			}{
				{"relist", relist},
				{"commit", func(*testing.B) {
					r.server.observer.Step("pod0", state.TombstonesEvicted{}) // it has none, so this only renews a line of its history
					r.server.ledger.Flush()
				}},
				{"restart", func(b *testing.B) { r.restart(); relist(b) }},
			} {
				b.Run(work.name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						work.do(b)
					}
				})
			}
		})
	}
}
