package shim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/admin"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const (
	// drainWait is how long calls in flight may take to finish at shutdown. If the
	// kubelet's outlive the process, its new ones matter more.
	drainWait, keptDrainWait = 10 * time.Second, time.Second
	// goAwayWait is how long a client takes to learn that its next calls need a new connection.
	goAwayWait = 100 * time.Millisecond
	// handshakeWait bounds a client that connects and says nothing. Until then the others cannot be sent away.
	handshakeWait = 5 * time.Second
)

// resume takes up the pods of the last run. Directories may have gone or been made anew since.
func (s *Server) resume() {
	s.refreshAll()
	for _, p := range s.ledger.Pods() {
		s.reclaimer.Add(p)
	}
}

// Run serves until ctx ends, or until the last call has after [Server.Retire].
// It first takes up the calls on the sockets that an earlier Server has left.
func (s *Server) Run(ctx context.Context, sockets []*os.File) error {
	s.serving = ctx
	server := grpc.NewServer(append(cri.ServerOptions(s.handle), grpc.Creds(s.peers), grpc.ConnectionTimeout(handshakeWait), grpc.UnaryInterceptor(keepAdminHere))...)
	loops := []func(context.Context){s.probeLoop}
	if s.adopt(sockets); s.cfg.ForwardOnly {
		adminpb.RegisterAdminServer(server, admin.New(nil, "", daemon{s}))
	} else {
		adminpb.RegisterAdminServer(server, admin.New(s.ledger, s.cfg.StateDir, daemon{s}))
		s.resume()
		if loops = []func(context.Context){s.relistLoop, s.eventLoop, s.upkeepLoop, s.addressLoop, s.reclaimer.Run, s.podsAPI.Run}; s.api != nil {
			loops = append(loops, s.api.Run)
		}
	}
	s.log.Info("serving", zap.Stringer("listen", s.listener.Addr()), zap.String("runtime", s.cfg.RuntimeEndpoint),
		zap.String("mode", s.mode()), zap.String("version", s.cfg.Version), zap.Int("pods", len(s.ledger.Pods())))

	working, stop := context.WithCancel(ctx)
	defer stop()
	var running, metrics sync.WaitGroup
	if !s.cfg.ForwardOnly {
		// A disk that hangs must not hold up the shutdown.
		go s.logs.Run(working)
		go s.archiveLoop(working)
	}
	for _, loop := range append(loops, s.stuckLoop) {
		running.Go(func() { loop(working) })
	}
	s.metrics.listen()
	metrics.Go(func() { s.metrics.serve(working) })
	served := make(chan error, 1)
	go func() { served <- server.Serve(s.listener) }()

	var err error
	select {
	case err = <-served:
	case <-ctx.Done():
	case <-s.retiring:
	}
	stop()
	// gRPC would hang up on a connection that it accepts as it stops.
	if _ = s.listener.Close(); err == nil {
		<-served
		time.Sleep(goAwayWait / 10)
	}
	s.left = s.kept.Release()
	drained := make(chan struct{})
	go func() { server.GracefulStop(); running.Wait(); close(drained) }()
	metrics.Wait()
	return errors.Join(err, s.finish(ctx, drained))
}

// finish lets go of the ledger: after the calls at a shutdown, and before them for a successor.
func (s *Server) finish(ctx context.Context, drained <-chan struct{}) (err error) {
	release := sync.OnceFunc(func() {
		s.reclaimer.Queue.ShutDown()
		err = s.ledger.Close()
		s.life.End()
		close(s.released)
	})
	if ctx.Err() == nil {
		// Whatever must be on disk before a call is forwarded gets its chance.
		for waits := 0; waits == 0 || waits < 5 && s.unsent.Load() > 0; waits++ {
			time.Sleep(goAwayWait)
		}
		release()
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
	wait := drainWait
	if s.cfg.Store != nil {
		wait = keptDrainWait
	}
	select {
	case <-drained:
		release()
		return errors.Join(err, s.conn.Close())
	case <-time.After(wait):
		release()
		return err
	}
}

// Retire makes way for another Server on the same socket, and returns once that
// can have the ledger and the [Server.Sockets]. This one relays the calls that it cannot hand on.
// It goes on as before if it has changes that do not reach the disk. Call it once, during Run.
func (s *Server) Retire() error {
	if err := s.ledger.Sync(); err != nil {
		return fmt.Errorf("the ledger is not reaching the disk, and what is in memory would be lost: %w", err)
	}
	close(s.retiring)
	<-s.released
	return nil
}

// Sockets returns those for the next Server's Run, once this one has retired or shut down.
func (s *Server) Sockets() []*os.File {
	<-s.released
	return s.left
}
