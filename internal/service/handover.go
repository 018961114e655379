package service

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
)

// A handover is a few lines on a socket pair. In place of either of its own, the
// successor may say why it gives up. Every release must keep to this.
//
//	successor:   ready     it runs, and can use its settings
//	predecessor: go        it takes no new call, has let go of the ledger, and offers its sockets
//	successor:   serving   it has answered a call
const sayReady, sayGo, sayServing = "ready", "go", "serving"

const (
	// readyWait is how long a successor may take to start. Calls are served meanwhile.
	readyWait = 20 * time.Second
	// servingWait is how long it may take to open the ledger. Calls wait meanwhile.
	servingWait = 2 * openWait
)

// peer is the other process of a handover.
type peer struct {
	net.Conn

	lines *bufio.Scanner
}

func newPeer(file *os.File) (*peer, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	return &peer{conn, bufio.NewScanner(conn)}, err
}

// say ignores an error: the next hear finds a peer that has left.
func (p *peer) say(line string) { _, _ = fmt.Fprintln(p, strings.ReplaceAll(line, "\n", "; ")) }

func (p *peer) hear(want string, limit time.Duration) error {
	_ = p.SetDeadline(time.Now().Add(limit)) // fails only once it is closed
	switch p.lines.Scan(); {
	case p.lines.Text() == want:
		return nil
	case p.lines.Text() != "":
		return errors.New(p.lines.Text())
	case errors.Is(p.lines.Err(), os.ErrDeadlineExceeded):
		return fmt.Errorf("it did not say %q within %s", want, limit)
	}
	return fmt.Errorf("it ended before it said %q", want)
}

// Reload implements Process.
func (s *service) Reload(ctx context.Context, environment []string) error {
	if s.socket == nil {
		return errors.New("only a proxy that is socket-activated can hand over")
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-time.After(readyWait):
		return errSlowOpen
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.inCharge.Err() != nil {
		return errors.New("this process has handed over already, or is shutting down")
	}
	err := s.handOver(environment)
	if err != nil {
		err = fmt.Errorf("the reload failed, and the running proxy goes on: %w", err)
		s.Log.Error("cannot hand over", zap.Error(err))
	}
	return err
}

func (s *service) handOver(environment []string) error {
	process, successor, err := s.spawn(environment)
	if err != nil {
		return fmt.Errorf("start %s: %w", os.Args[0], err)
	}
	defer successor.Close()
	was := s.settings.Load()
	err = successor.hear(sayReady, readyWait)
	retired := err == nil
	if retired {
		if err := s.retire(); err != nil {
			return errors.Join(err, process.Kill())
		}
		err = s.letServe(successor)
	}
	if err == nil {
		s.resign()
		s.notify(fmt.Sprintf("MAINPID=%d\nSTATUS=", process.Pid))
		s.Log.Info("handed over: this process ends with its last call", zap.Int("successor", process.Pid))
		return nil
	}
	_ = process.Kill()               // it may have ended
	_ = successor.hear("", openWait) // with its end of the pair, it lets go of the ledger
	if retired {
		// A connection that only the successor had accepted would stay open in the store, with nobody to serve it.
		s.notify("FDSTOREREMOVE=1\nFDNAME=" + storedName)
	}
	if was == nil || s.replace(*was) != nil {
		s.settled = false
		s.serveBest()
	}
	return fmt.Errorf("the new %s: %w", os.Args[0], err)
}

// letServe offers a successor the calls in flight. They stay with this process if it fails, or does not take them.
func (s *service) letServe(successor *peer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, withdraw := context.WithCancel(s.ctx)
	offer, unoffered := inflight.NewOffer(inflight.Beside(s.socketPath))
	taken := make(chan bool)
	go func() { taken <- unoffered == nil && offer.Give(ctx, func() []*os.File { return s.sockets }) }()
	successor.say(sayGo)
	err := successor.hear(sayServing, servingWait)
	withdraw()
	if gone := <-taken; err != nil {
		return err
	} else if !gone {
		s.servers.Go(answerLeftovers(s.ctx, s.socketPath, s.sockets, s.store))
	}
	for _, socket := range s.sockets {
		_ = socket.Close()
	}
	s.sockets = nil
	return nil
}

// spawn starts the program that is now installed, as a sibling: systemd notices
// the end of a main process only if that is its own child.
func (s *service) spawn(variables []string) (*os.Process, *peer, error) {
	program, err := exec.LookPath(os.Args[0])
	if err != nil {
		return nil, nil, err
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), predecessorName)
	defer theirs.Close()
	successor, err := newPeer(os.NewFile(uintptr(pair[0]), "successor"))
	if err != nil {
		return nil, nil, err
	}
	isSetting := func(v string) bool { return strings.HasPrefix(v, config.VariablePrefix) }
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return isSetting(v) || strings.HasPrefix(v, "WATCHDOG_PID=") })
	env = append(env, slices.DeleteFunc(variables, func(v string) bool { return !isSetting(v) })...)

	files := []*os.File{s.socket, theirs}
	process, err := os.StartProcess(program, os.Args, &os.ProcAttr{
		Env: append(env, pass(files)...), Files: append([]*os.File{os.Stdin, os.Stdout, os.Stderr}, files...),
		Sys: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT},
	})
	if err != nil {
		return nil, nil, cmp.Or(err, successor.Close())
	}
	return process, successor, nil
}

// takeOver refuses bad settings, as the predecessor can go on.
func (s *service) takeOver() (err error) {
	defer func() {
		if err != nil {
			s.predecessor.say(err.Error())
		}
	}()
	cfg, err := s.load()
	if err != nil {
		return err
	}
	if good, _ := config.LastGoodOf(s.Flags).Load(); good.RuntimeEndpoint != cfg.RuntimeEndpoint {
		if err := answers(s.ctx, cfg.RuntimeEndpoint, s.socketPath); err != nil {
			return err
		}
	}
	s.predecessor.say(sayReady)
	if err := s.predecessor.hear(sayGo, readyWait); err != nil {
		return fmt.Errorf("the running proxy: %w", err)
	}
	if err := s.replace(settings{Config: cfg}); err != nil {
		return err
	}
	if err := s.callSelf(); err != nil {
		return err
	}
	s.predecessor.say(sayServing)
	return s.predecessor.Close()
}
