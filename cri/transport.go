// Package cri speaks the Container Runtime Interface: it relays calls as raw
// bytes, scans and extends replies on the wire, and asks the runtime for
// statuses on the ledger's behalf.
package cri

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// MaxMessage is the largest message that passes, either way: CRI-O's own limit.
	MaxMessage = 80 << 20

	// maxSocketPath is sun_path less its closing NUL.
	maxSocketPath = 107

	// Fixed windows spare each call the pings with which gRPC sizes its own.
	// A stream's window is also the most that a stalled reader pins here.
	streamWindow = 1 << 20
	connWindow   = 16 << 20
	// ioBuffer lets a full node's list be written in one system call.
	ioBuffer = 256 << 10
)

// SocketPath returns the absolute path in unix://PATH, or in a bare path.
func SocketPath(endpoint string) (string, error) {
	path := endpoint
	if scheme, rest, found := strings.Cut(endpoint, "://"); found {
		if scheme != "unix" {
			return "", fmt.Errorf("endpoint %q has the scheme %q: only unix:// or a bare path will do", endpoint, scheme)
		}
		path = rest
	} else if rest, found := strings.CutPrefix(endpoint, "unix:"); found {
		path = rest
	}
	if path == "" || strings.ContainsRune(path, 0) {
		return "", fmt.Errorf("endpoint %q names no socket", endpoint)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("endpoint %q: %w", endpoint, err)
	}
	if len(path) > maxSocketPath {
		return "", fmt.Errorf("socket path %q is too long: %d bytes, and the kernel takes %d", path, len(path), maxSocketPath)
	}
	return path, nil
}

// Dial returns a connection that is made when it is first used, and made again
// within a fraction of a second of the server's return. Until then calls fail
// at once with Unavailable. It carries raw and generated messages alike.
func Dial(path string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 2, MaxDelay: 200 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
		grpc.WithWriteBufferSize(ioBuffer),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithDisableServiceConfig(),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(codec{}),
			grpc.MaxCallRecvMsgSize(MaxMessage),
			grpc.MaxCallSendMsgSize(MaxMessage),
		),
	)
}

// ServerOptions sets a server up to hand every method that is not registered
// on it to handle, as raw bytes.
func ServerOptions(handle func(grpc.ServerStream) error) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handle(stream) }),
		grpc.ForceServerCodecV2(codec{}),
		grpc.WriteBufferSize(ioBuffer),
		grpc.MaxRecvMsgSize(MaxMessage),
		grpc.MaxSendMsgSize(MaxMessage),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		// Workers keep the stacks that they have grown. When all are busy, a call gets a goroutine.
		grpc.NumStreamWorkers(4),
	}
}
