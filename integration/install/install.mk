.PHONY: test-install test-alerts

test-install: ## Follow docs/install.md on a node with systemd (needs root and dpkg)
	CGO_ENABLED=0 go test -count=1 -v -timeout 30m ./integration/install -skip Alert $(ARGS)

test-alerts: ## Check the alert rules with promtool
	CGO_ENABLED=0 go test -count=1 ./integration/install -run Alert
