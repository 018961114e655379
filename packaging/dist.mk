ARCHES ?= amd64 arm64

.PHONY: dist

dist: ## Build tarballs, debs and rpms of static binaries into dist/
	packaging/dist '$(VERSION)' dist $(ARCHES)
