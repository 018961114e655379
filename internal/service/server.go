package service

import (
	"context"
	"net"
	"os"
	"syscall"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Server is the proxy with one set of settings.
type Server interface {
	// Run serves until ctx ends, or until the last call has after Retire.
	// It first takes up the calls on the sockets that an earlier Server has left.
	Run(ctx context.Context, sockets []*os.File) error
	// Retire makes way for another Server on the same socket, and returns once that can have the ledger and the Sockets.
	// This one relays the calls that it cannot hand on. It goes on as before if it has changes that do not reach the disk.
	Retire() error
	// Sockets returns those for the next Server's Run, once this one has retired or shut down.
	Sockets() []*os.File
}

// Setup is all that a Server is made from.
type Setup struct {
	config.Config
	// ForwardOnly does without the ledger, and so without all protection.
	ForwardOnly bool
	Version     string
	Log         *zap.Logger
	// Listener, from socket activation, takes the place of Listen.
	Listener net.Listener
	// Store, if set, is handed the sockets of the kubelet's calls, to keep a copy of outside the process.
	Store   func(syscall.Conn)
	Process Process
}

// Process is the part of the admin API that is not about the pods.
type Process interface {
	// Describe adds the settings to a status, and why they are not the present ones.
	Describe(*adminpb.StatusResponse)
	// Reload hands over to a new process, which gets these variables.
	Reload(ctx context.Context, environment []string) error
}
