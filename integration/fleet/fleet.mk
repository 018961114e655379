.PHONY: test-fleet test-chart

# A command of the manual may wait for a whole rollout.
test-fleet: export PATIENCE = 4m
test-fleet: ## Follow docs/fleet.md on a cluster of real nodes, under a churn of Jobs (needs root)
	CGO_ENABLED=0 go test -count=1 -v -timeout 40m -tags slow ./integration/fleet -run Fleet $(ARGS)

test-chart: ## Check what the Helm chart makes of its values
	CGO_ENABLED=0 go test -count=1 ./integration/fleet
