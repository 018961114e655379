SUITES = CGO_ENABLED=0 go run ./integration/suites
# FOCUS is a pattern for the names of specs, and PHASES picks from e2e's parallel, serial and standalone.
# QUICK=1 runs the proxy's side first, and directly only what did not pass there.
export FOCUS PHASES QUICK
# CHAOS=1 has e2e compare its lifecycle specs with and without kills and reloads of the proxy.
CHAOS ?=
# The matrix's cells, such as CELLS='1.37+1.6 1.37+crio'.
CELLS ?=

.PHONY: conformance e2e matrix test-suites

conformance: ## Compare critest directly and through the proxy, or its specs that match FOCUS
	$(SUITES) conformance "$$FOCUS"

e2e: ## Compare the node e2e suite directly and through the proxy, or its specs that match FOCUS (CHAOS=1 kills the proxy meanwhile)
	$(SUITES) e2e$(if $(CHAOS),-chaos) "$$FOCUS"

matrix: ## Run the real-node tests on each supported kubelet and runtime, or on CELLS
	$(SUITES) matrix $(CELLS)

test-unit: test-suites
test-suites:
	CGO_ENABLED=0 go test ./integration/suites
