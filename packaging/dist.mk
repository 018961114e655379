ARCHES ?= amd64 arm64
PLUGIN_PLATFORMS ?= $(ARCHES:%=linux/%) $(ARCHES:%=darwin/%)

.PHONY: dist

dist: ## Build tarballs, debs, rpms, an OCI image, its DaemonSet, its chart and the kubectl plugin into dist/
	PLUGIN_PLATFORMS='$(PLUGIN_PLATFORMS)' packaging/dist '$(VERSION)' dist $(ARCHES)
