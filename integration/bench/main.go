// Command bench measures what the proxy costs and saves. Each figure that depends
// on the machine is a ratio of two things that are measured in pairs, in shuffled order.
// Other builds of the proxy, given as arguments, take the place of the direct call.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var chosen = regexp.MustCompile("")

// work is something to measure, on a set-up of type S.
type work[S any] struct {
	name    string
	measure func(S) []row
}

func main() {
	log.SetFlags(log.Ltime)
	if filepath.Base(os.Args[0]) == relayName {
		log.Fatal(relay(os.Args[1], os.Args[2]))
	}
	flag.TextVar(chosen, "only", chosen, "measure only the work whose name matches this `pattern`")
	flag.Parse()
	if flag.NArg() > 0 {
		realWork = againstOthers(realWork, flag.Args())
	}
	rows := slices.Concat(
		measure(newBench, realWork),
		measure(newJobs, []work[jobs]{{"Jobs", jobs.measure}}),
		measure(newSimulation, simulatedWork),
		measure(newFleet, fleetWork))
	fmt.Println()
	if err := report(os.Stdout, rows); err != nil {
		log.Fatal(err)
	}
}

// measure makes the set-up only if some of its work is chosen, and clears it away after.
func measure[S any](setUp func(node.T) S, works []work[S]) (rows []row) {
	if works = slices.DeleteFunc(works, func(w work[S]) bool { return !chosen.MatchString(w.name) }); len(works) == 0 {
		return nil
	}
	if err := node.Play(func(t node.T) {
		s := setUp(t)
		for _, w := range works {
			log.Printf("measuring: %s", w.name)
			for _, r := range w.measure(s) {
				log.Print(r)
				rows = append(rows, r)
			}
		}
	}); err != nil {
		log.Fatal(err)
	}
	return rows
}
