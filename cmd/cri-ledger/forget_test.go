package main

import (
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestForget(t *testing.T) {
	newProxy(t, backup, web)
	same(t, succeeds(t, "forget", "backup"), "forgot batch/backup (0123456789abcdef), which was Succeeded: it may run again\n")
	check.Contains(t, fails(t, "forget", "web"), "use --force")
	check.Contains(t, succeeds(t, "forget", "web", "--force"), "forgot shop/web")
}
