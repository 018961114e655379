package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/oneshot"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const (
	startAdvice   = "to start it and put it under the kubelet: cri-ledger enable"
	journalAdvice = "see why: journalctl -u cri-ledger"
	reloadAdvice  = "systemctl reload cri-ledger"
	rootAdvice    = "run doctor as root"
)

func (e *exam) checkProxy(ctx context.Context) {
	const topic = "proxy"
	socket := e.Config.Listen
	info, statErr := os.Stat(socket)
	if statErr == nil && info.Mode().Type() != fs.ModeSocket {
		e.add(Fault, topic, socket+" is not a socket", "move it away, or set listen to another path")
		return
	}

	var err error
	e.status, err = e.awaitStatus(ctx, e.Patience, settled)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED):
		if e.kubelet != nil && e.IsProxy(e.kubelet.Endpoint) || e.kubelet == nil && e.fileNamingProxy() != "" {
			e.add(Fault, topic, "not running at "+socket+", and the kubelet is pointed at it", "systemctl start cri-ledger, or to do without it, cri-ledger disable")
		} else {
			e.add(Warning, topic, "not running at "+socket, startAdvice)
		}
	case status.Code(err) == codes.Unimplemented:
		e.add(Fault, topic, "another program listens at "+socket, "set listen to a path of the proxy's own")
	case err != nil:
		e.add(Fault, topic, fmt.Sprintf("no answer at %s: %s", socket, status.Convert(err).Message()), journalAdvice)
	}
	if err != nil {
		return
	}

	e.ok(topic, "%s runs in %s mode at %s", e.status.GetVersion(), e.status.GetMode(), socket)
	if statErr == nil && info.Mode().Perm()&0o022 != 0 {
		e.add(Fault, topic, fmt.Sprintf("%s has mode %04o, so others than root can run containers", socket, info.Mode().Perm()),
			"chmod 600 it, and leave SocketMode at 0600 in cri-ledger.socket")
	}
	if e.status.GetVersion() != e.Version {
		e.add(Warning, topic, "this program is version "+e.Version, "to run it: "+reloadAdvice)
	}
}

// checkDegraded comes last, as the cause may have been reported by then.
func (e *exam) checkDegraded() {
	level := Fault
	if e.faulted("settings", "runtime", "ledger", "disk") {
		level = Warning
	}
	if degraded := e.status.GetDegraded(); degraded != "" {
		e.add(level, "proxy", "is degraded: "+degraded, "mend that, and it recovers by itself; "+journalAdvice)
	}
}

// ProxyStatus asks the proxy for its status.
func ProxyStatus(ctx context.Context, socket string, timeout time.Duration) (*adminpb.StatusResponse, error) {
	return adminpb.NewAdminClient(oneshot.Conn{Socket: socket, Timeout: timeout}).Status(ctx, &adminpb.StatusRequest{})
}

func (n Node) admin() adminpb.AdminClient {
	return adminpb.NewAdminClient(oneshot.Conn{Socket: n.Config.Listen, Timeout: n.Patience})
}

// awaitStatus asks until the answer is good or the time is up, and returns the last one.
func (n Node) awaitStatus(ctx context.Context, limit time.Duration, good func(*adminpb.StatusResponse) bool) (*adminpb.StatusResponse, error) {
	for end := time.Now().Add(limit); ; time.Sleep(n.Patience / 50) {
		if reply, err := ProxyStatus(ctx, n.Config.Listen, n.Patience); err != nil || good(reply) || time.Now().After(end) {
			return reply, err
		}
	}
}

// settled is false for a proxy that has only just started.
func settled(reply *adminpb.StatusResponse) bool {
	return reply.GetRuntimeError() == "" && !slices.ContainsFunc(reply.GetSources(), func(s *adminpb.Source) bool {
		return s.GetName() == "api-server" && !s.GetSynced()
	})
}

// SeesKubelet reports whether a kubelet lists pods through the proxy from now
// on, as a live one does each second. Its settings cannot tell: they may have
// changed since it started.
func (n Node) SeesKubelet(ctx context.Context, limit time.Duration) bool {
	start := time.Now()
	seen := func(reply *adminpb.StatusResponse) bool { return reply.GetKubeletSeenAt().AsTime().After(start) }
	reply, err := n.awaitStatus(ctx, limit, seen)
	return err == nil && seen(reply)
}
