package service

import (
	"context"
	"os"
)

// RunActivated is Run for a process to which systemd has passed this socket.
func RunActivated(ctx context.Context, options Options, socket *os.File, path string) error {
	return run(ctx, options, passed{socket: socket, socketPath: path})
}
