package main

import (
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestSeal(t *testing.T) {
	newProxy(t, web)
	check.Contains(t, fails(t, "seal", "web"), "use --force")
	check.Contains(t, succeeds(t, "seal", "-f", "web"), "sealed shop/web (u3)")
	same(t, succeeds(t, "seal", "-f", "web"), "shop/web (u3) is already sealed\n")
}
