package main

import "testing"

func TestForget(t *testing.T) {
	newProxy(t, backup, web)
	same(t, succeeds(t, "forget", "backup"), "forgot batch/backup (0123456789abcdef), which was Succeeded: it may run again\n")
	contains(t, fails(t, "forget", "web"), "use --force")
	contains(t, succeeds(t, "forget", "web", "--force"), "forgot shop/web")
}
