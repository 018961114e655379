// Command crashpoints holds each call of a pod's life at each moment, strikes with each fault, and
// compares the pod's outcome with that on a stock node. It needs containerd. $PROXY names another build to judge.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func main() {
	log.SetFlags(log.Ltime)
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "play only the rounds whose name matches this `pattern`")
	few := flag.Bool("sample", false, "play a sample that has each value")
	verbose := flag.Bool("v", false, "print each pod's outcome")
	nodes := flag.Int("nodes", 3, "how many nodes play at once")
	flag.Parse()

	rounds := grid()
	if *few {
		rounds = sample()
	}
	rounds = slices.DeleteFunc(rounds, func(r *round) bool { return !only.MatchString(r.title()) })
	if len(rounds) == 0 && !only.MatchString(deletionsTitle) {
		log.Fatalf("no round's name matches %q", only)
	}

	var players errgroup.Group
	players.SetLimit(*nodes)
	j := judge{unharmed: unharmed(), twins: map[string]*round{}}
	var deleted deletions
	if only.MatchString(deletionsTitle) {
		players.Go(func() error { return play(deletionsTitle, deleted.play) })
	}
	if len(rounds) > 0 {
		start(&players, j.unharmed)
	}
	for _, r := range rounds {
		if twin := r.twin(); twin != nil && j.twins[twin.title()] == nil {
			j.twins[twin.title()] = twin
			start(&players, twin)
		}
		start(&players, r)
	}
	err := players.Wait()
	for _, r := range rounds {
		j.judge(r)
		for i, o := range r.outcomes {
			if *verbose {
				fmt.Printf("%s: %s: %+v\n", r.title(), r.plans[i], o)
			}
		}
	}
	j.cases, j.differences = j.cases+deleted.cases, j.differences+deleted.differences
	fmt.Printf("%d cases, %d differences\n", j.cases, j.differences)
	if err != nil || j.differences > 0 {
		os.Exit(1)
	}
}

func start(players *errgroup.Group, r *round) {
	players.Go(func() error { return play(r.title(), r.play) })
}

func play(title string, story func(node.T)) error {
	began := time.Now()
	err := node.Play(story)
	if err != nil {
		log.Printf("%s: %v", title, err)
	} else {
		log.Printf("%s: played in %.0f s", title, time.Since(began).Seconds())
	}
	return err
}

type judge struct {
	unharmed *round
	// twins has the stock rounds with a fault, by title.
	twins              map[string]*round
	cases, differences int
}

func (j *judge) differ(r *round, format string, args ...any) {
	j.differences++
	fmt.Printf("%s: %s\n", r.title(), fmt.Sprintf(format, args...))
}

func (j *judge) judge(r *round) {
	twin := r.twin()
	if twin != nil {
		twin = j.twins[twin.title()]
	}
	if r.outcomes == nil || j.unharmed.outcomes == nil || twin != nil && twin.outcomes == nil {
		j.differ(r, "a round was not played to its end")
		return
	}
	j.cases += r.struck
	planned := 0
	for i, p := range r.plans {
		planned += len(p.calls)
		got := r.outcomes[i]
		want := j.unharmed.outcomes[slices.IndexFunc(j.unharmed.plans, func(q plan) bool { return q.shape() == p.shape() })]
		switch {
		case want.Stalled:
			j.differ(r, "%s: such a pod stalls on a stock node with no fault", p)
		case got == want || twin != nil && got == twin.outcomes[i]:
		case twin != nil:
			j.differ(r, "%s, %s (-stock with this fault +got):\n%s", podName(i), p, cmp.Diff(twin.outcomes[i], got))
		default:
			j.differ(r, "%s, %s (-stock +got):\n%s", podName(i), p, cmp.Diff(want, got))
		}
	}
	if r.struck != planned {
		j.differ(r, "%d of %d calls came to their point", r.struck, planned)
	}
	// Each failure costs its pod 10 seconds at least.
	if twin == nil && len(r.failedCalls) > 0 {
		j.differ(r, "%d of the kubelet's calls failed, the first with: %s", len(r.failedCalls), r.failedCalls[0])
	}
}
