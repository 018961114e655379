// Command bench measures what the proxy costs and saves on a real node. Each
// piece of work is done three ways, in alternating turns: directly, through a
// relay that only copies bytes, and through cri-ledger.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

func main() {
	log.SetFlags(0)
	if filepath.Base(os.Args[0]) == relayName {
		log.Fatal(relay(os.Args[1], os.Args[2]))
	}
	only := flag.String("only", "", "measure only the work whose name matches this `pattern`")
	flag.Parse()
	chosen, err := regexp.Compile(*only)
	if err == nil {
		err = node.Play(func(t node.T) { run(t, chosen) })
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(t node.T, chosen *regexp.Regexp) {
	b := &bench{Node: node.Start(t, node.Config{Protected: true})}
	log.Printf("starting %d pods of 2 containers under a kubelet", residents)
	b.populate()
	footprint := b.footprint()
	b.quiet()

	var results []result
	for _, w := range works {
		if chosen.MatchString(w.name) {
			log.Printf("measuring: %s", w.name)
			results = append(results, b.measure(w)...)
		}
	}
	fmt.Println()
	b.Must(report(os.Stdout, results))
	fmt.Println()
	fmt.Println(footprint)
}
