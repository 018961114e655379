package shim

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	relistPeriod = time.Second
	// relistSlack lets a kubelet, which lists a second after its last list ended, come first.
	relistSlack = 200 * time.Millisecond
	// relistWait bounds a relist on a runtime that hangs.
	relistWait = 10 * time.Second
)

// relistLoop lists the runtime's records each second in which no client has.
func (s *Server) relistLoop(ctx context.Context) {
	for {
		wait := relistPeriod + relistSlack
		for _, kind := range []state.Kind{state.Sandbox, state.Container} {
			if at := s.listedAt[kind].Load(); at != nil && time.Since(*at) < relistPeriod+relistSlack {
				wait = min(wait, relistPeriod+relistSlack-time.Since(*at))
				continue
			}
			wait = min(wait, relistPeriod)
			bounded, cancel := context.WithTimeout(ctx, relistWait)
			err := s.relist(bounded, briefly, kind, cri.Filter{})
			cancel()
			if errors.Is(err, errStatusUnread) {
				err = nil // the list was answered, and the next one asks again
			}
			if ctx.Err() == nil {
				s.runtimeAnswered(err)
			}
		}
		if !sleep(ctx, wait) {
			return
		}
	}
}

// probeLoop is relistLoop for a proxy that only forwards.
func (s *Server) probeLoop(ctx context.Context) {
	for pause := time.Duration(0); sleep(ctx, pause); pause = relistPeriod {
		s.unrecognised.Store(s.kubelet.Look().State == state.KubeletUnknown)
		if _, err := s.learnTraits(ctx, relistWait); ctx.Err() == nil {
			s.runtimeAnswered(err)
		}
	}
}

var errNotAsked = errors.New("the runtime has not been asked yet")

func (s *Server) runtimeAnswered(err error) {
	if was := s.runtimeFault.get(); err != nil && (was == nil || errors.Is(was, errNotAsked)) {
		s.log.Warn("the runtime does not answer: calls fail until it does", zap.Error(err))
	}
	s.runtimeFault.set(err)
}

func (s *Server) knownTraits(ctx context.Context) (*cri.Traits, error) {
	if traits := s.traits.Load(); traits != nil {
		return traits, nil
	}
	return s.learnTraits(ctx, briefly)
}

func (s *Server) learnTraits(ctx context.Context, wait time.Duration) (*cri.Traits, error) {
	ctx, cancel := within(ctx, wait)
	defer cancel()
	traits, err := s.runtime.Traits(ctx)
	if err == nil {
		s.traits.Store(traits)
	}
	return traits, err
}

// eventLoop asks each runtime process what it is, and listens to its events
// where they are broadcast. They only make learning quicker.
func (s *Server) eventLoop(ctx context.Context) {
	for pause := time.Duration(0); sleep(ctx, pause); pause = 200 * time.Millisecond {
		traits, err := s.learnTraits(ctx, patiently)
		if err != nil {
			continue
		}
		s.log.Info("connected to the runtime", zap.String("name", traits.Name), zap.String("version", traits.Version))
		for traits.Broadcasts && s.conn.GetState() == connectivity.Ready {
			err := s.runtime.Events(ctx, s.takeEvent)
			if errors.Is(err, io.EOF) || status.Code(err) == codes.Unimplemented || status.Code(err) == codes.Unavailable || !sleep(ctx, relistPeriod) {
				break
			}
		}
		s.conn.WaitForStateChange(ctx, connectivity.Ready)
	}
}

// takeEvent never waits, so that the stream cannot back up. An event may be
// old, so only an exit is believed, and only of a record that is still there.
func (s *Server) takeEvent(event cri.Raw) {
	for _, heard := range cri.ScanEvent(event) {
		if p, r := s.ledger.Record(state.Container, heard.ID); p != nil && !r.Lost() && r.State != state.Exited {
			s.overhear(p.UID(), r, heard)
		}
	}
}

// events serves GetContainerEvents. It has no end of its own, so shutdown ends it.
func (s *Server) events(c *call) error {
	ctx, cancel := context.WithCancel(c.context())
	defer cancel()
	defer context.AfterFunc(s.serving, cancel)()
	if c.conn != nil { // or after a crash it could stay open, and silent
		traced, err := s.kept.Begin(ctx, inflight.Trace{Trace: state.Trace{Verb: c.verb, Began: inflight.Now()}, Method: string(c.verb)}, c.conn, nil)
		if err != nil {
			return err
		}
		defer traced.EndOnceSent(c.context(), nil)
	}
	err := c.Stream(ctx, c.req, func(event cri.Raw) error {
		s.takeEvent(event)
		for _, heard := range cri.ScanEvent(event) {
			if p, _ := s.ledger.Record(state.Container, heard.ID); p != nil {
				s.ledger.FlushOwed(p.UID())
			}
		}
		return c.Reply(event)
	})
	if ctx.Err() != nil && c.context().Err() == nil {
		return status.Error(codes.Unavailable, "cri-ledger is shutting down")
	}
	return err
}
