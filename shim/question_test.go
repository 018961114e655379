package shim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

func TestStatusesThatHangHoldUpOneListAndHideNoOtherExit(t *testing.T) {
	var names []string
	for i := range 18 {
		names = append(names, fmt.Sprint("c", i))
	}
	playScene(t, podWith(state.Never, names...), func(s *scene) {
		s.noLoops = true
		s.begin(names...)
		s.list(s.theKubelet())
		asked := map[string]int{}
		s.beforeRuntime = func(method, id string) (time.Duration, error) {
			if method == "ContainerStatus" && slices.ContainsFunc(names[:16], func(name string) bool { return s.ids[name] == id }) {
				asked[id]++
				return time.Hour, nil
			}
			return 0, nil
		}
		knows := func(name string) bool {
			_, r := s.proxy.ledger.Record(state.Container, s.ids[name])
			return r.ExitCode == 3
		}
		for _, name := range names[:17] {
			s.exit(name, 3)
		}
		s.list(s.theKubelet())
		s.expect("the first list learns of the exit that has a status", true, knows("c16"))

		s.exit("c17", 3)
		for range 300 {
			began := time.Now()
			s.list(s.theKubelet())
			s.expect("a later list waits", false, time.Since(began) >= observe.Briefly/2)
			s.expect("a later exit is known", true, knows("c17"))
			s.pass(time.Second)
		}
		s.expect(fmt.Sprint("it asks again, ever more slowly: ", asked), true, asked[s.ids["c0"]] > 3 && asked[s.ids["c0"]] < 10)
		s.expect("lines in the log", 1, strings.Count(strings.Join(s.story, ""), "slow to give a status"))

		s.beforeRuntime = nil
		for range 120 {
			s.list(s.theKubelet())
			s.pass(time.Second)
		}
		s.expect("an exit is unknown once the runtime answers", false, slices.ContainsFunc(names, func(name string) bool { return !knows(name) }))
	})
}
