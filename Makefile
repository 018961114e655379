VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# Go's arguments for the real-node tests, such as ARGS='-run Reboot'.
ARGS ?=
# Tests on a node mostly wait, so several play at once, each on a node of its own.
NODES ?= 3
# Without -v a failure's lines stand together, which suits CI's log.
NODE_TEST = CGO_ENABLED=0 go test -C integration -count=1 $(if $(CI),,-v) -timeout 50m -parallel $(NODES)

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build demo test test-unit test-node test-pods-api test-churn test-runtime-restarts test-full-node test-limits test-twins test-vm soak lint proto

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/cri-ledger
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o bin/cri-ledger ./cmd/cri-ledger

demo: ## Play one story on a stock node and on a protected one
	@echo 'building the demo'
	@CGO_ENABLED=0 go run ./integration/demo

test: test-unit test-node ## Run the unit tests and the real-node tests

test-unit: ## Run the unit tests with the race detector
	go test -race $$(go list ./... | grep -v '/integration$$' | grep -v /integration/) ./integration/programs ./integration/bench

test-node: ## Run the real-node tests (needs root)
	$(NODE_TEST) $(ARGS)

test-pods-api: ## Test the Pods API of kubelet 1.37, which is built from source
	$(NODE_TEST) -tags slow -run PodsAPI

test-churn: ## Run 200 pods under random kills, and check that nothing is left
	$(NODE_TEST) -tags slow -run Churn $(ARGS)

test-runtime-restarts: ## Restart and kill containerd 100 times under short Jobs, beside a stock node
	$(NODE_TEST) -tags slow -run RuntimeRestarts $(ARGS)

test-full-node: ## Kill the proxy while 110 pods shut down
	$(NODE_TEST) -tags slow -run FullNode $(ARGS)

test-limits: ## Drive the ledger past its limits, under a memory cap
	$(NODE_TEST) -tags slow -run Limits

test-twins: ## Play one script of faults on a stock node and on a protected one (ARGS='-faults N -seed N')
	$(NODE_TEST) -tags slow -run Twins -timeout 0 $(ARGS)

# An emulated machine is ten times slower.
test-vm: export PATIENCE = 5m
test-vm: ## Test on a whole machine under QEMU: cgroup v2, kubeadm, boots and power cuts
	$(NODE_TEST) -tags slow -run VM -timeout 0 $(ARGS)
	$(SUITES) e2e-vm

soak: ## Play the twins, and then kill each daemon many times under churn (ARGS='-faults N -kills N -seed N')
	$(NODE_TEST) -tags slow -run 'Twins|Soak' -timeout 0 $(ARGS)

# The linter's cache holds absolute paths, and gives false findings from a checkout that is gone.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint: ## Run golangci-lint on all code, or on PACKAGES
	linter=$$(CGO_ENABLED=0 go run ./integration/programs/which golangci-lint) && CGO_ENABLED=0 "$$linter" run $(PACKAGES)

proto: ## Generate the admin API's Go code
	cd proto && go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate

-include packaging/*.mk integration/*/*.mk
