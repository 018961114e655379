package main

import (
	"cmp"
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
	"github.com/cri-ledger/cri-ledger/internal/advice"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
	"github.com/cri-ledger/cri-ledger/internal/output"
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

var errOlder = errors.New("the running proxy is older than this command; to run the installed one: systemctl reload cri-ledger")

// client calls the admin API, and words its failures for the operator.
type client struct {
	adminpb.AdminClient
	oneshot.Conn
	given          config.Given
	stateDir       string
	stdout, stderr io.Writer
	// reportedDown is set from the notice of an outage until its end.
	reportedDown bool
}

// withClient gives a command the flags that find the proxy, and an action that calls it.
func withClient(cmd *cli.Command, action func(*cli.Context, *client) error) *cli.Command {
	given := config.Given{}
	givenFlag(cmd, given, config.Key{Name: "endpoint", Default: "the listen setting", Usage: "reach the proxy at `ENDPOINT`"})
	givenFlag(cmd, given, config.Key{Name: "state-dir", Default: "the state-dir setting", Usage: "the proxy's `DIR`, whose ledger is read while the proxy is down"})
	givenFlag(cmd, given, configKey)
	cmd.Action = func(c *cli.Context) error {
		cl := &client{given: given, stdout: c.App.Writer, stderr: c.App.ErrWriter}
		if err := cl.locate(); err != nil {
			return err
		}
		return action(c, cl)
	}
	return cmd
}

// locate finds the proxy's socket and state directory.
func (cl *client) locate() (err error) {
	if endpoint, has := cl.given["endpoint"]; has {
		if cl.Socket, err = cri.SocketPath(endpoint); err != nil {
			return fmt.Errorf("--endpoint: %w", err)
		}
	}
	if err := cl.given.Check(); err != nil {
		return err
	}
	if cl.stateDir = cl.given["state-dir"]; cl.Socket == "" || cl.stateDir == "" {
		cfg, err := config.Load(cl.given)
		if err != nil {
			output.Notice(cl.stderr, "%s; going by the other settings", err)
		}
		cl.Socket, cl.stateDir = cmp.Or(cl.Socket, cfg.Listen), cfg.StateDir
	}
	cl.AdminClient = adminpb.NewAdminClient(cl)
	return nil
}

// Invoke makes every call of the AdminClient.
func (cl *client) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := cl.Conn.Invoke(ctx, method, request, reply, options...)
	askStatus := func() (*adminpb.StatusResponse, error) {
		return adminpb.NewAdminClient(cl.Conn).Status(ctx, &adminpb.StatusRequest{})
	}
	switch code := status.Code(err); {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %s; run as root", cl.Socket)
	case errors.As(err, new(*net.OpError)):
		return advice.With(fmt.Errorf("%w at %s", errDown, cl.Socket), "start it with `systemctl start cri-ledger`, or check --endpoint")
	case code == codes.Unavailable, code == codes.DeadlineExceeded:
		if proxy, _ := askStatus(); proxy.GetMode() == config.Forward {
			return fmt.Errorf("%w for its ledger at %s, and %s", errDown, cl.Socket, proxy.GetDegraded())
		}
		return advice.With(fmt.Errorf("%w at %s", errDown, cl.Socket), "see `journalctl -u cri-ledger`")
	case code == codes.Unimplemented:
		if _, err := askStatus(); err == nil {
			return errOlder
		}
		return fmt.Errorf("%s is not the proxy's socket, but perhaps the runtime's; check --endpoint", cl.Socket)
	}
	return err
}

// orFile makes a call, and answers it from the ledger file if the proxy is down.
func orFile[Request, Reply any](ctx context.Context, cl *client, request *Request,
	call func(context.Context, *Request, ...grpc.CallOption) (*Reply, error), read func(*admin.Reader, context.Context, *Request) (*Reply, error),
) (*Reply, error) {
	reply, err := call(ctx, request)
	if !errors.Is(err, errDown) {
		return reply, err
	}
	file, fileErr := admin.ReadFile(cl.stateDir)
	switch {
	case errors.Is(fileErr, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; there is no ledger file in %s either", err, cl.stateDir)
	case errors.Is(fileErr, fs.ErrPermission):
		return nil, fmt.Errorf("%w; to read the ledger file in %s instead, run as root", err, cl.stateDir)
	case file == nil:
		return nil, fmt.Errorf("%w; nor can its file be read: %w", err, fileErr)
	}
	why, _ := advice.Split(err)
	output.Notice(cl.stderr, "%s; read the ledger file in %s, which may be out of date", why, cl.stateDir)
	if fileErr != nil {
		output.Notice(cl.stderr, "only the good records are shown, so pods may be missing: %s", fileErr)
	}
	cl.reportedDown = true
	return read(file, ctx, request)
}

// noteObserving keeps what observe mode reports from being read as fact.
func (cl *client) noteObserving(ctx context.Context) {
	if cl.reportedDown {
		return
	}
	if status, err := cl.Status(ctx, &adminpb.StatusRequest{}); err == nil && status.GetMode() == config.Observe {
		output.Notice(cl.stderr, "the proxy is in observe mode: it shows, refuses and reclaims nothing, and reports what it would do")
	}
}

// rideOut reports whether err is an outage to wait through, and says so once for each.
func (cl *client) rideOut(err error) bool {
	down := errors.Is(err, errDown)
	if down && !cl.reportedDown {
		output.Notice(cl.stderr, "%s; still trying", err)
	}
	cl.reportedDown = down
	return down
}
