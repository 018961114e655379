package integration

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// A stock node has no proxy to lose, so it shows what the stories must come to.
func TestCallsOutliveTheProxy(t *testing.T) {
	t.Parallel()
	onBoth(t, withUnits, func(t *testing.T, n *node.Node) {
		registry := n.StartSlowRegistry()
		upAsService(n)
		play(t, n, "one fault after another", func(t *testing.T, n *node.Node) {
			f := putInFlight(t, n, registry, "enforce")
			if n.Protected {
				replaceTheProxyInEachWay(f)
			}
			f.expectUnharmed()
		})
		play(t, n, "a crash with the runtime", crashWithTheRuntime)
	})
}

func replaceTheProxyInEachWay(f *inFlight) {
	if heldStartsBlockStats() {
		crashWhileStatsWait(f)
	}
	reloadUnderAnotherClient(f)
	f.Service().Restart()
	f.expectNoFailedCall("a restart")
	f.Service().Crash()
	f.expectNoFailedCall("a crash")
	connectWhileStopped(f)
	f.expectNoFailedCall("a stop and a start")

	// gRPC repeats a call only once, so a read may fail here.
	f.Service().Reload()
	f.Service().Crash()
	f.Service().Crash()
	kubeletCanary(f.Node)
}

// A read outlives only one fault, so the start for which a read of stats waits is released after the first.
func crashWhileStatsWait(f *inFlight) {
	f.Service().Crash()
	if onCRIO() {
		f.Hold(node.RuncStart, f.start).Release()
	} else {
		f.Hold(node.RuncCreate, f.create).Release()
	}
	f.expectNoFailedCall("a crash during a held start")
}

// After a restart the kubelet connects anew only at its next call for images, whenever that comes.
func connectWhileStopped(f *inFlight) {
	connect := func() net.Conn {
		conn, err := f.Dial(f.t.Context(), "unix", f.ProxySocket())
		f.Must(err)
		f.t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	expectGreeting := func(conn net.Conn) {
		f.Must(conn.SetDeadline(time.Now().Add(node.Patience)))
		_, err := conn.Read(make([]byte, 1))
		f.Must(err)
	}
	expectGreeting(connect()) // the proxy is slow to end beside a client that says nothing
	f.Run("systemctl", "stop", "--no-block", "cri-ledger.socket", "cri-ledger.service")
	f.Await("the stop to begin", func() bool { return f.Service().Property("ActiveState") != "active" })
	during := connect()
	f.Service().Stop()
	after := connect()
	f.Service().Start()
	expectGreeting(during)
	expectGreeting(after)
}

// The kubelet's calls go to the new process. Those of any other client stay with the old one.
func reloadUnderAnotherClient(f *inFlight) {
	t, old := f.t, f.Service().PID()
	client, target := f.CRI(f.Socket()), runningContainer(f.Node, f.postStart)
	var reply *runtimeapi.ExecSyncResponse
	ended := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 5*node.Patience)
		defer cancel()
		var err error
		reply, err = client.ExecSync(ctx, &runtimeapi.ExecSyncRequest{
			ContainerId: target, Cmd: []string{"sh", "-c", node.Note("exec", noteUp) + "; " + node.Gate("exec") + "; echo done"},
		})
		ended <- err
	}()
	f.AwaitNote(noteUp, "exec")
	stopListing := keepListing(client)
	defer stopListing() //nolint:errcheck // only for a story that ends early

	f.Service().Reload()
	f.expectNoFailedCall("a reload")
	expect(t, "the old process is there for the exec", f.Exists("/proc/"+old), true)
	f.Open("exec")
	f.Must(<-ended)
	expect(t, "the output of the exec", string(reply.GetStdout()), "done\n")
	f.Await("the old process to end, with the kubelet's calls still in flight", func() bool { return !f.Exists("/proc/" + old) })
	if err := stopListing(); err != nil {
		t.Errorf("lists failed: %v", err)
	}
}

// keepListing lists sandboxes until stop, which returns the failures.
func keepListing(client node.CRI) (stop func() error) {
	done, result := make(chan struct{}), make(chan error)
	go func() {
		var failures error
		for {
			_, err := client.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
			failures = errors.Join(failures, err)
			select {
			case <-done:
				result <- failures
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return sync.OnceValue(func() error {
		close(done)
		return <-result
	})
}

// The start is over for good, so nothing may wait for its end.
func crashWithTheRuntime(t *testing.T, n *node.Node) {
	hold := n.Hold(node.RuncCreate, "server")
	t.Cleanup(hold.Release)
	n.Create(node.NewPod("server", always, node.Forever))
	hold.Await()

	// Stopped first, the runtime can tell neither proxy of its end.
	n.Freeze(node.Runtime)
	n.Service().Crash()
	n.Kill(node.Runtime)
	hold.Release()
	n.Resume(node.Runtime)
	n.AwaitRuns(1, "server")
	n.AwaitPhase(running, "server")
	expect(t, "runs", n.Runs("server"), 1)
}
