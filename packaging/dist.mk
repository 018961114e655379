ARCHES ?= amd64 arm64

.PHONY: dist

dist: ## Build tarballs, debs, rpms, an OCI image and its DaemonSet into dist/
	packaging/dist '$(VERSION)' dist $(ARCHES)
