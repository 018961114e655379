// Command suites runs the long checks on the test node:
//
//	suites conformance [PATTERN]  critest, directly and through the proxy
//	suites e2e [PATTERN]          the Kubernetes node e2e suite, likewise
//	suites e2e-chaos [PATTERN]    its lifecycle specs, with and without kills and reloads of the proxy
//	suites e2e-vm [PATTERN]       its specs on pod cgroups, in a virtual machine
//	suites matrix [CELL...]       the real-node tests on several kubelets and runtimes
//
// Inside a node, "suites registry SUITE" serves that suite's stand-in images.
package main

import (
	"errors"
	"log"
	"os"
	"strings"
)

func main() {
	log.SetFlags(log.Ltime)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	suites := map[string]suite{conformance.name: conformance, e2e.name: e2e, e2eInChaos.name: e2eInChaos, e2eInVM.name: e2eInVM}
	if len(args) > 0 {
		verb, rest := args[0], strings.Join(args[1:], " ")
		if s, ok := suites[verb]; ok {
			return s.compare(rest)
		}
		if s, ok := suites[rest]; ok && verb == "registry" {
			return serveRegistry(s.images)
		}
		if verb == "matrix" {
			return runMatrix(args[1:])
		}
	}
	return errors.New("usage: suites conformance [PATTERN] | e2e [PATTERN] | e2e-chaos [PATTERN] | e2e-vm [PATTERN] | matrix [CELL...]")
}
