package main

import "testing"

func TestSeal(t *testing.T) {
	newProxy(t, web)
	contains(t, fails(t, "seal", "web"), "use --force")
	contains(t, succeeds(t, "seal", "-f", "web"), "sealed shop/web (u3)")
	same(t, succeeds(t, "seal", "-f", "web"), "shop/web (u3) is already sealed\n")
}
