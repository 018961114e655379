// Package inflight has the calls in flight, and lets the kubelet's outlive the process that serves them.
//
// systemd keeps a copy of the kubelet's connection. Each call that changes something has
// a trace, and a connection of its own to the runtime, of which systemd has a copy too.
// The next process reads the runtime's reply from the one, and writes it on the other.
// A call with no trace only reads, or never reached the runtime: gRPC is told to repeat it.
package inflight

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
)

// ErrReleased means that the call is the next process's.
var ErrReleased = errors.New("the call was handed on")

// Table has one server's connections and calls.
type Table struct {
	Journal Journal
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

// NewTable returns an empty one.
func NewTable(journal Journal, store func(syscall.Conn)) *Table {
	return &Table{Journal: journal, Store: store, clients: map[*Client]bool{}, calls: map[*Call]bool{}}
}

// Call is a call in flight. Its request is read only if someone asks, or it ends badly.
type Call struct {
	Method, Client string
	Request        cri.Raw
	Began          time.Time
	// Unsent is set while the call is on its way to the runtime, and Stuck once it has been reported as that.
	Unsent, Stuck atomic.Bool
	// Detached is set once it goes on for no caller.
	Detached atomic.Bool

	table *Table
	kept  *kept // nil if it leaves no trace
	// detach, if set, is all that the next End does.
	detach func()
}

// kept is what outlives the process. Either socket may be nil.
type kept struct {
	Entry
	client   *Client
	exchange *cri.Exchange
}

// Accept returns nil if the connection cannot outlive the process.
func (t *Table) Accept(socket *net.UnixConn) *Client {
	if t.Store == nil || t.Released() {
		return nil
	}
	t.Store(socket)
	c := newClient(socket)
	c.forget = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.clients, c)
		shutDown(socket)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released {
		return nil
	}
	t.clients[c] = true
	return c
}

// Begin takes in a call, which must be ended.
func (t *Table) Begin(c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.table, t.calls[c] = t, true
}

// Calls returns those that match, oldest first.
func (t *Table) Calls(match func(*Call) bool) []*Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	calls := slices.DeleteFunc(slices.Collect(maps.Keys(t.calls)), func(c *Call) bool { return !match(c) })
	slices.SortFunc(calls, func(a, b *Call) int { return a.Began.Compare(b.Began) })
	return calls
}

// Keep traces the call, which must not have had its effect yet. ctx is the server's for the call, if it has a client.
func (c *Call) Keep(ctx context.Context, trace Trace, client *Client, exchange *cri.Exchange) error {
	t := c.table
	if trace.Method = c.Method; client != nil {
		trace.Client, trace.Stream = client.Inode, streamOf(ctx)
	}
	if exchange != nil {
		trace.Exchange, trace.Unsent = inodeOf(exchange.Socket), exchange.Unsent()
		t.Store(exchange.Socket)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released && client != nil {
		if exchange != nil {
			shutDown(exchange.Socket)
		}
		return ErrReleased
	}
	entry, err := t.Journal.Begin(trace)
	if err != nil {
		t.Untraced(err)
	}
	c.kept = &kept{entry, client, exchange}
	return nil
}

// End removes the call and its trace, and cancels it if the runtime is still at it.
func (c *Call) End() {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if detach := c.detach; detach != nil {
		c.detach = nil
		detach()
		return
	}
	if c.table.calls[c] && c.kept != nil {
		if c.kept.End(); c.kept.exchange != nil {
			shutDown(c.kept.exchange.Socket)
		}
	}
	delete(c.table.calls, c)
}

// Detach has the runtime go on with the call once its caller has been answered, for up to limit unless that is zero.
// Call end when the runtime is done.
func (c *Call) Detach(limit time.Duration) (end func()) {
	answered := make(chan struct{})
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.detach = func() {
		if c.Detached.Store(true); c.table.calls[c] && c.kept != nil {
			if c.kept.Detached = true; limit > 0 {
				c.kept.Deadline = Now().Add(limit)
			}
			c.kept.amend()
		}
		close(answered)
	}
	return func() { <-answered; c.End() }
}

// EndOnceSent is End for a call whose reply gRPC is about to send.
func (c *Call) EndOnceSent(ctx context.Context, reply cri.Raw) {
	c.table.mu.Lock()
	kept := c.kept
	c.table.mu.Unlock()
	if kept == nil || kept.client == nil || ctx.Err() != nil {
		c.End()
		return
	}
	kept.client.expect(kept.Stream, len(reply), c.End)
}

// Released reports whether Release has been called.
func (t *Table) Released() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.released
}

// Release lets go of all that can outlive the server, and returns the sockets for [Table.Adopt].
// To the kubelet and the runtime that is the same as a crash, which they do not notice.
func (t *Table) Release() (sockets []*os.File) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released = true
	// Closing ends whatever this process is doing with a socket, and nothing more.
	handOn := func(socket *net.UnixConn) {
		if file, err := socket.File(); err == nil {
			sockets = append(sockets, file)
		}
		_ = socket.Close()
	}
	for c := range t.clients {
		if !c.Stays.Load() {
			handOn(c.socket)
		}
	}
	for c := range t.calls {
		if c.kept == nil || c.kept.Client == 0 {
			continue
		}
		if c.kept.exchange != nil {
			handOn(c.kept.exchange.Socket)
		}
		c.kept.Leave()
		delete(t.calls, c)
	}
	return sockets
}
