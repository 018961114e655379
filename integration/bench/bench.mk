.PHONY: bench bench-go bench-delay bench-deletion

bench: ## Measure what the proxy costs and saves, in pairs (needs root; ARGS='-only Relist')
	CGO_ENABLED=0 go run ./integration/bench $(ARGS)

bench-go: ## Run the Go benchmarks: wire scanner, list merge and store, at two sizes
	go test -run '^$$' -bench . ./cri ./shim ./internal/store/...

bench-delay: ## Measure how long calls wait at a reload, a bad start and a crash loop (needs root)
	$(NODE_TEST) -run '^$$' -bench Delay -benchtime 10x

bench-deletion: ## Measure how soon a Job of 50 pods is gone that is deleted during a stalled pull (needs root)
	$(NODE_TEST) -run '^$$' -bench DeletedJob -benchtime 1x
