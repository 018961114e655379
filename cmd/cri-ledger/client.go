package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/admin"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const (
	// callTimeout is what ends a call when systemd holds the socket of a proxy that cannot start.
	callTimeout  = 10 * time.Second
	pollInterval = 250 * time.Millisecond
	// listInterval is longer, as a list of pods can be tens of megabytes.
	listInterval = time.Second
)

// errDown marks a failure that a start of the proxy would cure.
var errDown = errors.New("the proxy does not answer")

func clientFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "endpoint", Usage: "reach the proxy at `ENDPOINT`", DefaultText: "the listen setting"},
		&cli.StringFlag{Name: "state-dir", Usage: "the proxy's `DIR`, which pods and inspect read while it is down", DefaultText: "the state-dir setting"},
		configFlag(),
	)
}

// client calls the admin API, and words its failures for the operator.
type client struct {
	adminpb.AdminClient
	conn             *grpc.ClientConn
	socket, stateDir string
	stderr           io.Writer
	// reportedDown is set from the notice of an outage until its end.
	reportedDown bool
}

// withClient turns an action that needs the proxy into a command's action.
func withClient(action func(*cli.Context, *client) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		cl, err := newClient(c)
		if err != nil {
			return err
		}
		defer cl.conn.Close()
		return action(c, cl)
	}
}

func newClient(c *cli.Context) (cl *client, err error) {
	cl = &client{stateDir: c.String("state-dir"), stderr: c.App.ErrWriter}
	// With both flags, a broken config file does not stand in the way.
	if !c.IsSet("endpoint") || cl.stateDir == "" {
		cfg, err := loadConfig(c)
		if err != nil {
			return nil, err
		}
		cl.socket, cl.stateDir = cfg.Listen, cfg.StateDir
	}
	if c.IsSet("endpoint") {
		if cl.socket, err = cri.SocketPath(c.String("endpoint")); err != nil {
			return nil, fmt.Errorf("--endpoint: %w", err)
		}
	}
	if cl.conn, err = cri.Dial(cl.socket); err != nil {
		return nil, err
	}
	cl.AdminClient = adminpb.NewAdminClient(cl)
	return cl, nil
}

// Invoke makes every call of the AdminClient.
func (cl *client) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := cl.conn.Invoke(ctx, method, request, reply, options...)
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded:
		return cl.unreachable(ctx)
	case codes.Unimplemented:
		return fmt.Errorf("%s is not the proxy's socket, but perhaps the runtime's; check --endpoint", cl.socket)
	}
	return plain(err)
}

// NewStream completes grpc.ClientConnInterface.
func (cl *client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return cl.conn.NewStream(ctx, desc, method, options...)
}

// unreachable finds out why a call got nowhere, which gRPC tells only in prose.
func (cl *client) unreachable(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(context.WithoutCancel(ctx), "unix", cl.socket)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %s; run as root", cl.socket)
	case err != nil:
		return fmt.Errorf("%w at %s; start it with `systemctl start cri-ledger`, or check --endpoint", errDown, cl.socket)
	}
	_ = conn.Close()
	return fmt.Errorf("%w at %s; see `journalctl -u cri-ledger`", errDown, cl.socket)
}

// orFile returns nil and calls read on the ledger file if err is because the proxy is down.
func (cl *client) orFile(err error, read func(*admin.Server) error) error {
	if !errors.Is(err, errDown) {
		return err
	}
	file, fileErr := admin.ReadFile(cl.stateDir)
	switch {
	case errors.Is(fileErr, fs.ErrNotExist):
		return fmt.Errorf("%w; there is no ledger file in %s either", err, cl.stateDir)
	case errors.Is(fileErr, fs.ErrPermission):
		return fmt.Errorf("%w; to read the ledger file in %s instead, run as root", err, cl.stateDir)
	case fileErr != nil:
		return fmt.Errorf("%w; nor can its file be read: %w", err, fileErr)
	}
	notice(cl.stderr, "%s at %s; read the ledger file in %s, which may be out of date", errDown, cl.socket, cl.stateDir)
	cl.reportedDown = true
	return plain(read(file))
}

// rideOut reports whether err is an outage to wait through, and says so once for each.
func (cl *client) rideOut(err error) bool {
	down := errors.Is(err, errDown)
	if down && !cl.reportedDown {
		notice(cl.stderr, "%s; still trying", err)
	}
	cl.reportedDown = down
	return down
}

// answer is an error of the admin API, which words it for the operator.
type answer struct{ status *status.Status }

func (a answer) Error() string              { return a.status.Message() }
func (a answer) GRPCStatus() *status.Status { return a.status }

// plain takes gRPC's prefix off an error's text, and keeps its code.
func plain(err error) error {
	if err == nil {
		return nil
	}
	return answer{status.Convert(err)}
}
