package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
)

const (
	// openWait is how long calls wait for a ledger. A kubelet gives a connection five seconds.
	openWait = 3500 * time.Millisecond
	// crashRest is how long a proxy only forwards after a crash loop.
	crashRest = 30 * time.Second
	// answerWait is how long a runtime has to show that its endpoint is right.
	answerWait = time.Second
)

var (
	errCrashLoop = errors.New("it keeps crashing")
	errSlowOpen  = fmt.Errorf("its state directory has not answered in %s", openWait)
)

// recovery is what one try at protecting leaves for the next. turn guards it.
type recovery struct {
	// settled is set while the present settings are in use and saved as the last good ones.
	// They are then not read again until a reload.
	settled   bool
	restUntil time.Time
	// rejected is settings that could be read but not used, for the reason in rejection.
	rejected  config.Config
	rejection error
}

// startOpen starts a server, whatever is wrong.
func (s *service) startOpen() {
	if inflight.Beside(s.socketPath).CrashLoop() {
		s.restUntil = time.Now().Add(crashRest)
	}
	s.turn <- struct{}{}
	go func() {
		s.serveBest()
		<-s.turn
	}()
}

func (s *service) recoverLoop() {
	for clock.Sleep(s.inCharge, time.Second) {
		s.turn <- struct{}{}
		if !s.settled && s.inCharge.Err() == nil {
			s.serveBest()
		}
		<-s.turn
	}
}

// serveBest serves in the best way that works now: with the present settings, with
// the last good ones, or by forwarding only.
func (s *service) serveBest() {
	cfg, problem := s.load()
	defer time.AfterFunc(openWait, func() { s.forwardMeanwhile(cfg) }).Stop()
	lastGood := config.LastGoodOf(s.Flags)
	good, noGood := lastGood.Load()

	// A runtime may be down. But if another that has worked is up, the endpoint is wrong.
	silent := answers(s.ctx, cfg.RuntimeEndpoint, s.socketPath)
	if silent != nil && noGood == nil && good.RuntimeEndpoint != cfg.RuntimeEndpoint &&
		(cfg.RuntimeEndpoint == "" || answers(s.ctx, good.RuntimeEndpoint, s.socketPath) == nil) {
		problem, cfg.RuntimeEndpoint = cmp.Or(problem, silent), good.RuntimeEndpoint
	}
	if time.Now().Before(s.restUntil) {
		s.forward(cfg, errCrashLoop)
		return
	}
	// Another try would cost the server that protects its place.
	if now := s.settings.Load(); problem == nil && cfg == s.rejected && now != nil && !now.forwardOnly {
		problem = s.rejection
	}
	if problem == nil {
		if problem = s.replace(settings{Config: cfg}); problem == nil {
			s.report("", nil)
			s.settled = silent == nil && lastGood.Save(cfg) == nil
			return
		}
		s.rejected, s.rejection = cfg, problem
	}
	if noGood == nil && s.replace(settings{Config: good}) == nil {
		s.report("runs with its last good settings", problem)
	} else if now := s.settings.Load(); now != nil && !now.forwardOnly {
		s.report("runs with earlier settings", problem)
	} else {
		s.forward(cfg, problem)
	}
}

func forwarding(cfg config.Config, socket string) settings {
	if cfg.RuntimeEndpoint == "" || cfg.RuntimeEndpoint == socket {
		found, _ := config.Config{}.FindRuntime(config.UsualSockets)
		cfg.RuntimeEndpoint = cmp.Or(found, config.UsualSockets[0]) // with none, calls fail until one is found
	}
	return settings{cfg, true}
}

const onlyForwards = "only forwards, and protects no pod"

func (s *service) forward(cfg config.Config, why error) {
	s.report(onlyForwards, why)
	if err := s.replace(forwarding(cfg, s.socketPath)); err != nil {
		s.fail(errors.Join(why, err))
	}
}

// forwardMeanwhile serves while serveBest waits for a disk, unless something does.
func (s *service) forwardMeanwhile(cfg config.Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		return
	}
	s.report(onlyForwards, errSlowOpen)
	with := forwarding(cfg, s.socketPath)
	if server, err := s.build(with); err == nil {
		s.swap(server, with)
	}
}

// report tells the log and systemd of a change in how the proxy stands.
func (s *service) report(instead string, why error) {
	var text string
	if why != nil {
		text = strings.Join(strings.Fields(strings.ToValidUTF8(instead+": "+why.Error(), "\uFFFD")), " ")
	}
	switch was := s.degraded.Swap(&text); {
	case *was == text:
	case why != nil:
		s.Log.Error("degraded: the proxy "+instead, zap.Error(why))
		s.notify("STATUS=degraded: " + text)
	default:
		s.Log.Info("the proxy runs with its present settings again")
		s.notify("STATUS=")
	}
}

// answers says why no runtime is known to be at endpoint.
func answers(ctx context.Context, endpoint, own string) error {
	if endpoint == own {
		return fmt.Errorf("runtime-endpoint %s is the proxy's own socket", endpoint)
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	conn, err := cri.Dial(endpoint)
	if err == nil {
		defer conn.Close()
		_, err = cri.Runtime{Conn: conn}.Traits(ctx)
	}
	if err != nil {
		return fmt.Errorf("no runtime answers at runtime-endpoint %s", endpoint)
	}
	return nil
}
