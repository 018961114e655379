.PHONY: test-mutants

test-mutants: ## Break each rule of proof and each wait for the disk, and expect a test to fail (ARGS='-run disk')
	CGO_ENABLED=0 go run ./integration/mutants $(ARGS)
