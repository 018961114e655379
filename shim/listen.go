package shim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/service"
	"github.com/cri-ledger/cri-ledger/state"
)

func endpoints(cfg service.Setup) (listenPath, runtimePath string, err error) {
	if runtimePath, err = cri.SocketPath(cfg.RuntimeEndpoint); err != nil {
		return "", "", fmt.Errorf("--runtime-endpoint: %w", err)
	}
	if listenPath, err = cri.SocketPath(cfg.Listen); err != nil {
		return "", "", fmt.Errorf("--listen: %w", err)
	}
	return listenPath, runtimePath, distinct(listenPath, runtimePath)
}

// distinct fails if the proxy would forward to itself.
func distinct(listenPath, runtimePath string) error {
	ours, ourErr := os.Stat(listenPath)
	theirs, theirErr := os.Stat(runtimePath)
	if listenPath == runtimePath || ourErr == nil && theirErr == nil && os.SameFile(ours, theirs) {
		return fmt.Errorf("--listen %s is the runtime's own socket: the proxy needs one of its own", listenPath)
	}
	return nil
}

// listen binds a socket that only its owner can use, in place of a stale one.
func listen(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("make the directory of the socket %s: %w", path, err)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// Linux gives the file the mode of the unbound socket, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		controlErr := conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	return config.Listen(context.Background(), "unix", path)
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("--listen %s exists and is not a socket", path)
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).Dial("unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return fmt.Errorf("--listen %s may be in use: %w", path, err)
	}
	_ = conn.Close() // it was only a probe
	return fmt.Errorf("--listen %s is in use by another process", path)
}

// peerCredentials works out who is calling once for each connection.
type peerCredentials struct {
	credentials.TransportCredentials

	identify func(*net.UnixConn) state.Caller
	// keep returns nil for a connection that is to end with the process.
	keep func(*net.UnixConn, state.Caller) *inflight.Client
}

type peerInfo struct {
	caller state.Caller
	name   string
	conn   *inflight.Client
}

func (peerInfo) AuthType() string { return "peer" }

func (c peerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, nil, errors.New("not a unix socket")
	}
	info := peerInfo{caller: c.identify(unixConn), name: "kubelet"}
	if info.conn = c.keep(unixConn, info.caller); info.conn != nil {
		conn = info.conn
	}
	if info.caller == state.Other {
		info.name = kubelet.PeerName(unixConn)
	}
	return conn, info, nil
}

// keep has a connection outlive the process if it may be the kubelet's.
func (s *Server) keep(socket *net.UnixConn, caller state.Caller) *inflight.Client {
	if caller == state.Other && !s.observer.Unrecognised.Load() {
		return nil
	}
	return s.calls.Table.Accept(socket)
}

// keepAdminHere leaves an operator's connection with this server, which must answer the call that replaces it.
func keepAdminHere(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if conn := peerOf(ctx).conn; conn != nil {
		conn.Stays.Store(true)
	}
	return handle(ctx, req)
}

func peerOf(ctx context.Context) (info peerInfo) {
	if p, ok := peer.FromContext(ctx); ok {
		info, _ = p.AuthInfo.(peerInfo)
	}
	return info
}
