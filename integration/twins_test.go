//go:build slow

package integration

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var (
	twinFaultCount = flag.Int("faults", 100, "how many faults the twins' script has")
	onlyRound      = flag.Int("round", -1, "play only this round of it")
	withTwin       = flag.Bool("twin", true, "play the whole script on the stock node; if not, it plays only the rounds that need an excuse")
	twinMode       = flag.String("mode", "enforce", "the mode of the protected twin's proxy; observe must fail")
)

// replays is how often a round may be played again on a stock node, unchanged, to see harm that comes of a race.
const replays = 20

func TestTwins(t *testing.T) {
	script := writeScript(chosenSeed(t), max(*twinFaultCount, (*onlyRound+1)*faultsInRound))
	if *onlyRound >= 0 {
		script = script[*onlyRound:][:1]
	}
	play := func(name string, config node.Config, script []round, then ...func(*twin, injuries)) injuries {
		got := injuries{}
		t.Run(name, func(t *testing.T) {
			w := &twin{Node: node.Start(t, config)}
			playScript(t, w, script, got)
			for _, step := range then {
				step(w, got)
			}
		})
		return got
	}
	stockNode := node.Config{Systemd: true}
	var with, without injuries
	var both sync.WaitGroup
	both.Go(func() { with = play("protected", withUnits, script, countLeaks) })
	if *withTwin {
		both.Go(func() { without = play("stock", stockNode, script, countLeaks) })
	}
	if both.Wait(); t.Failed() {
		return
	}

	t.Logf("%d faults, %d pods", len(script)*faultsInRound, len(script)*len(script[0].pods))
	for _, kind := range []string{secondRun, wrongResult, hang, earlyKill, lostFiles, leak} {
		t.Logf("%-28s stock %3s, protected %3d", kind, map[bool]string{true: fmt.Sprint(without.count(kind)), false: "-"}[*withTwin], with.count(kind))
	}
	for _, i := range with.sorted() {
		t.Logf("on the protected node: %s (%s), with the possible causes %q: %s", i.to, i.kind, with.causes(i), with[i].story)
	}
	// One round alone may give a stock node no second run.
	if *withTwin && *onlyRound < 0 && with.count(secondRun) >= without.count(secondRun) {
		t.Errorf("-seed %d: the protected node must have fewer second runs than the stock one", *seed)
	}

	excuse := func(stock injuries, where string) {
		for _, i := range with.sorted() {
			if cause, alike := with.excuse(i, stock); cause != "" {
				t.Logf("excused: %s (%s), as %s. Alike %s: %s.", i.to, i.kind, cause, where, alike)
				delete(with, i)
			}
		}
	}
	excuse(without, "on the stock twin")
	for replay := 1; replay <= replays && !t.Failed(); replay++ {
		doubtful := slices.DeleteFunc(slices.Clone(script), func(r round) bool { return !with.hasCauseIn(r.number) })
		if len(doubtful) == 0 {
			break
		}
		t.Log("so far only on the protected node:", with.sorted())
		excuse(play("stock again", stockNode, doubtful), fmt.Sprint("in stock replay ", replay))
	}
	for _, i := range with.sorted() {
		t.Errorf("-seed %d: not excused: %s (%s)", *seed, i.to, i.kind)
	}
}

func playScript(t *testing.T, w *twin, script []round, got injuries) {
	w.mend()
	w.ClaimCSI(csiDriver, twinClaim)
	for _, r := range script {
		began := time.Now()
		p := &playing{
			twin: w, round: r, got: got,
			names: map[string]string{}, cut: map[string]bool{}, met: map[string][]hazard{},
		}
		p.setUp()
		p.strike()
		p.judge()
		t.Logf("%s, in %s: %v", r, time.Since(began).Round(time.Second), p.found)
	}
}

func countLeaks(w *twin, got injuries) {
	// The kubelet's collector comes once a minute, and takes a sandbox only after its containers.
	node.Within(2*node.Patience, func() bool { return len(slices.Concat(slices.Collect(maps.Values(w.leaks()))...)) == 0 })
	for what, left := range w.leaks() {
		for i, name := range left {
			got[injury{leak, fmt.Sprint(what, i)}] = account{story: what + ": " + name}
		}
	}
}
