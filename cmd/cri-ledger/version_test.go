package main

import "testing"

func TestVersion(t *testing.T) {
	same(t, succeeds(t, "version"), "cri-ledger version (devel)\n")
	version = "v1.2.3"
	defer func() { version = "" }()
	same(t, succeeds(t, "version"), "cri-ledger version v1.2.3\n")
	same(t, succeeds(t, "--version"), "cri-ledger version v1.2.3\n")
}
