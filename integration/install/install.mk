.PHONY: test-install test-upgrade test-alerts

test-install: ## Follow docs/install.md on a node with systemd (needs root and dpkg)
	CGO_ENABLED=0 go test -count=1 -v -timeout 30m -parallel $(NODES) ./integration/install -skip Alert $(ARGS)

test-upgrade: ## Upgrade from the latest release and go back to it (needs git's history too)
	CGO_ENABLED=0 go test -count=1 -v -timeout 30m -tags slow ./integration/install -run Upgrade $(ARGS)

test-alerts: ## Check the alert rules with promtool
	CGO_ENABLED=0 go test -count=1 ./integration/install -run Alert
