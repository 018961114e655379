package integration

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const watchdogLimit = 6 * time.Second

func TestPodsStartWhileTheLedgersDiskHangs(t *testing.T) {
	t.Parallel()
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
		job := expectPodsInHang(t, n)
		expect(t, "systemd shows the proxy as degraded", isDegraded(n), true)
		n.Disk().Recover()
		n.Await("the proxy to go back to normal", func() bool { return !isDegraded(n) })
		expectProtection(t, n)
		expect(t, "the runs of the job", n.Runs(job), 1)
	})
}

// expectHangOutlived ends the hang, after which the same process must catch up.
func expectHangOutlived(t *testing.T, n *node.Node) {
	t.Helper()
	pid := n.Service().PID()
	job := expectPodsInHang(t, n)
	n.Await("the proxy to report its disk", func() bool { return proxyStatus(n).GetLedgerError() != "" })
	n.Disk().Recover()
	n.Await("the ledger to reach the disk again", func() bool { return proxyStatus(n).GetLedgerError() == "" })
	expect(t, "the job's records in the ledger", len(n.LedgerPods(job)), 1)
	expect(t, "the proxy's process after the hang", n.Service().PID(), pid)
}

// expectPodsInHang runs a pod before the watchdog would have struck, and a job after.
func expectPodsInHang(t *testing.T, n *node.Node) (job string) {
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
	job = nextCanary()
	n.AddStatic(node.NewPod(job, never, "true"))
	n.AwaitPhase(succeeded, job)
	if now := service.PID(); now != pid {
		t.Fatalf("the proxy's process was %s, and is %s", pid, now)
	}
	return job
}
