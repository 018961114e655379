package integration

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const watchdogLimit = 6 * time.Second

func TestPodsStartWhileTheLedgersDiskHangs(t *testing.T) {
	n := node.Start(t, withUnits)
	n.MountDisk(node.StateDir)
	n.StartRuntime()
	n.InstallService("")
	n.Service().Override(fmt.Sprint("WatchdogSec=", watchdogLimit.Seconds()))
	n.Service().Start()
	n.StartKubelet()
	kubeletCanary(n)

	play(t, n, "with the ledger in memory", func(t *testing.T, n *node.Node) {
		n.Disk().Hang()
		expectHangOutlived(t, n)
	})
	play(t, n, "with its pages dropped", func(t *testing.T, n *node.Node) {
		n.Disk().Evict(ledgerFile)
		n.Disk().Hang()
		expectHangOutlived(t, n)
	})
	play(t, n, "from before the proxy starts", func(t *testing.T, n *node.Node) {
		n.Service().Stop()
		n.Disk().Hang()
		n.Service().Start()
		expectHangOutlived(t, n)
	})
}

// expectHangOutlived runs pods before and after the watchdog would have struck, and then ends the hang.
func expectHangOutlived(t *testing.T, n *node.Node) {
	t.Helper()
	service := n.Service()
	pid := service.PID()
	lastFed := func() time.Duration {
		microseconds, err := strconv.ParseInt(service.Property("WatchdogTimestampMonotonic"), 10, 64)
		n.Must(err)
		return time.Duration(microseconds) * time.Microsecond
	}
	kubeletCanary(n)
	since := lastFed()
	n.Await("the watchdog to be fed beyond its limit", func() bool { return lastFed() > since+watchdogLimit || service.PID() != pid })
	job := nextCanary()
	n.AddStatic(node.NewPod(job, never, "true"))
	n.AwaitPhase(succeeded, job)
	if now := service.PID(); now != pid {
		t.Fatalf("the proxy's process was %s, and is %s", pid, now)
	}
	n.Await("the proxy to report its disk", func() bool { return proxyStatus(n).GetLedgerError() != "" })

	n.Disk().Recover()
	n.Await("the ledger to reach the disk again", func() bool { return proxyStatus(n).GetLedgerError() == "" })
	awaitLedger(n, job, "is known", func(p *adminpb.InspectPodResponse) bool { return p != nil })
	expect(t, "the proxy's process after the hang", service.PID(), pid)
}
