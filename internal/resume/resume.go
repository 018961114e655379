// Package resume lets the kubelet's calls outlive the process that serves them.
//
// systemd keeps a copy of the kubelet's connection. Each call that changes something has
// a trace, and a connection of its own to the runtime, of which systemd has a copy too.
// The next process reads the runtime's reply from the one, and writes it on the other.
// A call with no trace only reads, or never reached the runtime: gRPC is told to repeat it.
package resume

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
)

// ErrReleased means that the call is the next process's.
var ErrReleased = errors.New("the call was handed on")

// Set has one server's share of the connections and calls.
type Set struct {
	Journal inflight.Journal
	// Store is handed each socket, to keep a copy of outside the process. If it is nil, calls only leave traces.
	Store func(syscall.Conn)
	// Untraced is told of a trace that could not be written.
	Untraced func(error)

	adopted  sync.WaitGroup
	mu       sync.Mutex
	released bool
	clients  map[*Client]bool
	calls    map[*Call]bool
}

// Call is a traced call in flight.
type Call struct {
	inflight.Trace
	// Exchange is nil if the call ends with the process.
	Exchange *cri.Exchange

	set    *Set
	entry  inflight.Entry
	client *Client
}

// Accept returns nil if the connection cannot outlive the process.
func (s *Set) Accept(socket *net.UnixConn) *Client {
	if s.Store == nil || s.Released() {
		return nil
	}
	s.Store(socket)
	c := newClient(socket)
	c.forget = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.clients, c)
		shutDown(socket)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released {
		return nil
	}
	if s.clients == nil {
		s.clients = map[*Client]bool{}
	}
	s.clients[c] = true
	return c
}

// Begin traces a call, which must not have had its effect yet. ctx is the server's for the call, if it has a client.
func (s *Set) Begin(ctx context.Context, t inflight.Trace, client *Client, exchange *cri.Exchange) (*Call, error) {
	if client != nil {
		t.Client, t.Stream = client.Inode, StreamOf(ctx)
	}
	if exchange != nil {
		t.Exchange, t.Unsent = inodeOf(exchange.Socket), exchange.Unsent()
		s.Store(exchange.Socket)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released && client != nil {
		if exchange != nil {
			shutDown(exchange.Socket)
		}
		return nil, ErrReleased
	}
	entry, err := s.Journal.Begin(t)
	if err != nil {
		s.Untraced(err)
	}
	return s.add(entry, client, exchange), nil
}

func (s *Set) add(entry inflight.Entry, client *Client, exchange *cri.Exchange) *Call {
	c := &Call{Trace: entry.Trace, Exchange: exchange, set: s, entry: entry, client: client}
	if s.calls == nil {
		s.calls = map[*Call]bool{}
	}
	s.calls[c] = true
	return c
}

// End removes the trace, and cancels the call if the runtime is still at it.
func (c *Call) End() {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	if !c.set.calls[c] {
		return
	}
	delete(c.set.calls, c)
	if c.entry.End(); c.Exchange != nil {
		shutDown(c.Exchange.Socket)
	}
}

// EndOnceSent is End for a call whose reply gRPC is about to send.
func (c *Call) EndOnceSent(ctx context.Context, reply cri.Raw) {
	if c.client == nil || ctx.Err() != nil {
		c.End()
		return
	}
	c.client.expect(c.Stream, len(reply), c.End)
}

// Released reports whether Release has been called.
func (s *Set) Released() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.released
}

// Release lets go of all that can outlive the server, and returns the sockets for [Set.Adopt].
// To the kubelet and the runtime that is the same as a crash, which they do not notice.
func (s *Set) Release() (sockets []*os.File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.released = true
	// Closing ends whatever this process is doing with a socket, and nothing more.
	handOn := func(socket *net.UnixConn) {
		if file, err := socket.File(); err == nil {
			sockets = append(sockets, file)
		}
		_ = socket.Close()
	}
	for c := range s.clients {
		if !c.Stays.Load() {
			handOn(c.socket)
		}
	}
	for c := range s.calls {
		if c.Client == 0 {
			continue
		}
		if c.Exchange != nil {
			handOn(c.Exchange.Socket)
		}
		c.entry.Leave()
		delete(s.calls, c)
	}
	return sockets
}
