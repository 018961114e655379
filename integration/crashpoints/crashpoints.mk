.PHONY: test-crashpoints

test-crashpoints: ## Strike each call of a pod's life with each fault, and compare with a stock node (ARGS=-sample)
	@CGO_ENABLED=0 go run ./integration/crashpoints -nodes $(NODES) $(ARGS)
