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
	"github.com/cri-ledger/cri-ledger/internal/inflight"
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

// Run implements [service.Server].
func (s *Server) Run(ctx context.Context, sockets []*os.File) error {
	s.serving = ctx
	server := grpc.NewServer(append(cri.ServerOptions(s.handle), grpc.Creds(s.peers), grpc.ConnectionTimeout(handshakeWait), grpc.UnaryInterceptor(keepAdminHere))...)
	working, stop := context.WithCancel(ctx)
	defer stop()
	finishWatches := s.observer.WatchExits(working)
	s.adopt(sockets)
	loops := []func(context.Context){s.calls.Run}
	if o := s.observer; s.cfg.ForwardOnly {
		adminpb.RegisterAdminServer(server, admin.New(nil, "", "", daemon{s}))
		loops = append(loops, o.KeepProbing)
	} else {
		adminpb.RegisterAdminServer(server, admin.New(s.ledger, s.cfg.StateDir, s.cfg.KubeletRoot, daemon{s}))
		o.RefreshAll() // directories may have gone or been made anew since the last run
		listen := func(ctx context.Context) { o.KeepListening(ctx, s.conn) }
		if loops = append(loops, o.KeepListing, listen, o.KeepLooking, o.PodsAPI.Run, s.reconciler.Run, s.reconciler.KeepLimits); o.API != nil {
			loops = append(loops, o.API.Run)
		}
	}
	s.log.Info("serving", zap.Stringer("listen", s.listener.Addr()), zap.String("runtime", s.cfg.RuntimeEndpoint),
		zap.String("mode", s.mode()), zap.String("version", s.cfg.Version), zap.Int("pods", len(s.ledger.Pods())))

	var running, metrics sync.WaitGroup
	if !s.cfg.ForwardOnly {
		// A disk that hangs must not hold up the shutdown.
		go s.tails.Run(working)
		go s.reconciler.KeepArchiving(working)
	}
	for _, loop := range loops {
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
	s.left = s.calls.Table.Release()
	drained := make(chan struct{})
	go func() { server.GracefulStop(); running.Wait(); finishWatches(); close(drained) }()
	metrics.Wait()
	return errors.Join(err, s.finish(ctx, drained))
}

// finish lets go of the ledger: after the calls at a shutdown, and before them for a successor.
func (s *Server) finish(ctx context.Context, drained <-chan struct{}) (err error) {
	release := sync.OnceFunc(func() {
		s.reconciler.Stop()
		err = s.ledger.Close()
		s.life.End()
		close(s.released)
	})
	if ctx.Err() == nil {
		// Whatever must be on disk before a call is forwarded gets its chance.
		unsent := func(c *inflight.Call) bool { return c.Unsent.Load() }
		for waits := 0; waits == 0 || waits < 5 && len(s.calls.Table.Calls(unsent)) > 0; waits++ {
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

// Retire implements [service.Server]. Call it once, during Run.
func (s *Server) Retire() error {
	if err := s.ledger.Sync(); err != nil {
		return fmt.Errorf("the ledger is not reaching the disk, and what is in memory would be lost: %w", err)
	}
	close(s.retiring)
	<-s.released
	return nil
}

// Sockets implements [service.Server].
func (s *Server) Sockets() []*os.File {
	<-s.released
	return s.left
}
