// Command bench measures what the proxy costs and saves. Each figure that depends
// on the machine is a ratio of two things that are measured in pairs, in shuffled order.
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

var (
	only    = flag.String("only", "", "measure only the work whose name matches this `pattern`")
	against = flag.String("against", "", "on the real runtime, compare with this other `build` of the proxy, and not with the direct call")
)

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
	flag.Parse()
	chosen, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}
	rows := slices.Concat(
		measure(chosen, newBench, realWork),
		measure(chosen, newJobs, []work[jobs]{{"Jobs", jobs.measure}}),
		measure(chosen, newSimulation, simulatedWork))
	fmt.Println()
	if err := report(os.Stdout, rows); err != nil {
		log.Fatal(err)
	}
}

// measure makes the set-up only if some of its work is chosen, and clears it away after.
func measure[S any](chosen *regexp.Regexp, setUp func(node.T) S, works []work[S]) (rows []row) {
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
