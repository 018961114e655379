package shim

import (
	"context"
	"errors"
	"fmt"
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
	// runtime's socket is kept they go on anyway, and new calls matter more.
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
// A call that outlasts the shutdown is left as it is, for the process's end to cut.
func (s *Server) Run(ctx context.Context) error {
	s.serving = ctx
	server := grpc.NewServer(append(cri.ServerOptions(s.handle), grpc.Creds(s.peers), grpc.ConnectionTimeout(handshakeWait))...)
	loops := []func(context.Context){s.probeLoop}
	if traces := s.journal.Traces(inflight.Now()); s.cfg.ForwardOnly {
		adminpb.RegisterAdminServer(server, admin.New(nil, "", daemon{s}))
		_ = s.journal.MarkUnwatched() // the first trace reports a failure
	} else {
		adminpb.RegisterAdminServer(server, admin.New(s.ledger, s.cfg.StateDir, daemon{s}))
		s.catchUp(traces)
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
	if s.cfg.Keep != nil {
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
// can have the ledger. This one takes no new call, and relays those that it has.
// It goes on as before if it has changes that do not reach the disk. Call it once, during Run.
func (s *Server) Retire() error {
	if err := s.ledger.Sync(); err != nil {
		return fmt.Errorf("the ledger is not reaching the disk, and what is in memory would be lost: %w", err)
	}
	close(s.retiring)
	<-s.released
	return nil
}
